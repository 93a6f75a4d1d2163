/** The same on every broker and store, so that what works on one works on all. */
export const limits = {
  bodyBytes: 2 * 1024 * 1024,
  /** Each of id, key and type. */
  fieldBytes: 255,
  /** The user's headers, written as a JSON object. */
  headerBytes: 8 * 1024,
  headerCount: 100,
  /** Topic, group and bus names. */
  nameLength: 100,
} as const;
