import fc from 'fast-check';

/** One step, taken by the model and the real thing alike. */
export function step<Model, Real>(
  name: string,
  run: (model: Model, real: Real) => Promise<unknown> | unknown,
  check: (model: Model) => boolean = () => true,
): fc.AsyncCommand<Model & object, Real> {
  return { check, run: async (model, real) => void (await run(model, real)), toString: () => name };
}

interface Machine<Model, Real> {
  steps: fc.Arbitrary<fc.AsyncCommand<Model & object, Real>>[];
  start(): Promise<{ model: Model & object; real: Real; close(): Promise<void> }>;
  /** Asserts that the two agree. It runs after every step. */
  compare(model: Model, real: Real): Promise<void>;
  runs: number;
}

export async function checkMachine<Model, Real>({ steps, start, compare, runs }: Machine<Model, Real>): Promise<void> {
  const compared = steps.map((arbitrary) =>
    arbitrary.map((each) =>
      step<Model & object, Real>(
        each.toString(),
        (model, real) => each.run(model, real).then(() => compare(model, real)),
        (model) => each.check(model),
      ),
    ),
  );
  const property = fc.asyncProperty(fc.commands(compared, { maxCommands: 40, size: 'max' }), async (commands) => {
    const { close, ...state } = await start();
    await fc.asyncModelRun(() => state, commands).finally(close);
  });
  // A step that disagrees waits out its poll, which would make shrinking take minutes.
  await fc.assert(property, { seed: 6, numRuns: runs, endOnFailure: true });
}
