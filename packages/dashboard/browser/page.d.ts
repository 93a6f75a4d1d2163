// What build.ts writes, and the server imports as '#page'.
export const html: string;
export const scriptHash: string;
export const styleHash: string;
