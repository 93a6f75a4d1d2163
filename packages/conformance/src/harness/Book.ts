import type { Transaction, Untyped } from '@commitbus/core';
import type { Ledger, LedgerTable } from '../ledger/Ledger';
import { sameItems } from './checks';
import { receive } from './receive';
import type { Scene } from './Scene';

/** The effects that one case makes through `tx.db`. */
export class Book {
  constructor(
    private readonly scene: Scene,
    readonly ledger: Ledger,
    readonly table: LedgerTable,
  ) {}

  async write({ db }: Pick<Transaction<Untyped>, 'db'>, entry: string): Promise<void> {
    await this.ledger.append(db, this.table.name, entry);
  }

  /** A handler whose effect is the message's id. */
  readonly writeId = ({ id }: { id: string }, tx: Transaction<Untyped>): Promise<void> => this.write(tx, id);

  read(): Promise<string[]> {
    return this.ledger.read(this.table);
  }

  reaches(entries: readonly string[]): Promise<void> {
    return receive(this.scene, () => this.read(), entries);
  }

  /** Fails unless each of these entries is committed once, and no other. */
  async holdsOnly(entries: readonly string[]): Promise<void> {
    await this.reaches(entries);
    sameItems('The committed effects', await this.read(), entries);
  }
}
