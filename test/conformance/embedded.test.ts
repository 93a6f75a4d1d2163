import { describePairings } from './describePairings';

describePairings('embedded', { servers: false });
