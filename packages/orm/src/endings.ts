const COMMIT = /^\s*(commit|end)(\s+(work|transaction))?[\s;]*$/i;
const ROLLBACK = /^\s*(rollback|abort)(\s+(work|transaction))?[\s;]*$/i;
const BEGIN = /^\s*(start\s+transaction\b|begin(\s+work)?[\s;]*$)/i;

/** How this SQL would end an open transaction, if at all. MySQL commits one when another begins. */
export function endingOf(text: string, beginCommits = false): 'commit' | 'rollback' | undefined {
  if (COMMIT.test(text) || (beginCommits && BEGIN.test(text))) return 'commit';
  return ROLLBACK.test(text) ? 'rollback' : undefined;
}

/** A BEGIN with no options. */
export function isPlainBegin(text: string): boolean {
  return /^(begin|start transaction);?$/i.test(text);
}
