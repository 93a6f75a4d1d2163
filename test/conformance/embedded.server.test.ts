import { describePairings } from './describePairings';

describePairings('embedded');
