import { describePairings } from './describePairings';

describePairings('kafka');
