import { describePairings } from './describePairings';

describePairings('activemq');
