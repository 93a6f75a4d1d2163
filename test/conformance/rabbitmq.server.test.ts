import { describePairings } from './describePairings';

describePairings('rabbitmq');
