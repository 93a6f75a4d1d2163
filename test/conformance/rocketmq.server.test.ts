import { describePairings } from './describePairings';

describePairings('rocketmq');
