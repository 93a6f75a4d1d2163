/** A loop copies ASCII up to this long faster than a call into Node does. Most headers are such. */
const SHORT_TEXT_BYTES = 40;

/** Writes Kafka's types into one buffer, which the caller must make large enough. */
export class Writer {
  readonly bytes: Buffer;
  at = 0;

  constructor(capacity: number) {
    this.bytes = Buffer.allocUnsafe(capacity);
  }

  get written(): Buffer {
    return this.bytes.subarray(0, this.at);
  }

  int8(value: number): void {
    this.at = this.bytes.writeInt8(value, this.at);
  }

  int16(value: number): void {
    this.at = this.bytes.writeInt16BE(value, this.at);
  }

  int32(value: number): void {
    this.at = this.bytes.writeInt32BE(value, this.at);
  }

  int64(value: number): void {
    this.int32(Math.floor(value / 2 ** 32));
    this.int32(value | 0);
  }

  string(value: string): void {
    this.int16(Buffer.byteLength(value));
    this.at += this.bytes.write(value, this.at);
  }

  varint(value: number): void {
    let rest = (value << 1) ^ (value >> 31);
    for (; rest > 0x7f; rest >>>= 7) this.bytes[this.at++] = rest | 0x80;
    this.bytes[this.at++] = rest;
  }

  /** Within a record, where lengths are varints. */
  field(value: Buffer | null): void {
    this.varint(value ? value.length : -1);
    if (!value) return;
    this.bytes.set(value, this.at);
    this.at += value.length;
  }

  /** Likewise. */
  text(value: string): void {
    const length = Buffer.byteLength(value);
    this.varint(length);
    if (length > SHORT_TEXT_BYTES || length !== value.length) this.bytes.write(value, this.at);
    else for (let index = 0; index < length; index++) this.bytes[this.at + index] = value.charCodeAt(index);
    this.at += length;
  }

  /** Puts the length of what `write` writes before it. */
  sized(write: () => void): void {
    this.at += 4;
    const start = this.at;
    write();
    this.bytes.writeInt32BE(this.at - start, start - 4);
  }
}
