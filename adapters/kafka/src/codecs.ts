const XERIAL_MAGIC = Buffer.from('\x82SNAPPY\0', 'latin1');
const XERIAL_HEADER_BYTES = 16;

/** Java frames its snappy blocks; librdkafka sends one bare block. */
async function snappy(bytes: Buffer): Promise<Buffer> {
  const { uncompress } = (await import('snappyjs')).default;
  if (!bytes.subarray(0, XERIAL_MAGIC.length).equals(XERIAL_MAGIC)) return uncompress(bytes);
  const blocks: Buffer[] = [];
  for (let at = XERIAL_HEADER_BYTES; at < bytes.length; at += 4 + bytes.readUInt32BE(at)) {
    blocks.push(uncompress(bytes.subarray(at + 4, at + 4 + bytes.readUInt32BE(at))));
  }
  return Buffer.concat(blocks);
}

/** By Kafka's codec number; kafkajs has gzip. Each loads on first use. */
export const DECOMPRESSORS: [number, (bytes: Buffer) => Promise<Buffer>][] = [
  [2, snappy],
  [3, async (bytes) => (await import('lz4-napi')).decompressFrame(bytes)],
  [4, async (bytes) => Buffer.from((await import('fzstd')).decompress(bytes))],
];
