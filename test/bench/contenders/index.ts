import { commitbus, commitbusBatch } from './commitbus';
import { unsafe } from './unsafe';

export const contenders = { commitbus, commitbusBatch, unsafe };

export type ContenderName = keyof typeof contenders;
