import { randomUUID } from 'node:crypto';
import { assign, type Bid, type Share } from './assign';
import { type Cluster, LATEST } from './Cluster';
import { isCoordinatorAway, isKafkaError } from './errors';
import { MemberAssignment, MemberMetadata } from './kafkajs';
import type { Call } from './Pool';
import { type CommittedOffset, ERROR, type Identity, type Responses } from './protocol';
import type { Address } from './resolveSettings';

/** Names the assignor and the format of its user data. */
const PROTOCOL = 'commitbus-1';

/** What a member owns for as long as the group stays in this generation. */
interface Claim {
  generation: number;
  partitions: number[];
}

/** By group, the members that could not leave. Carrying on as one spares the group the wait for its session's end. */
export type StrandedMembers = Map<string, { memberId: string; claim: Claim | undefined; stableAt: number }[]>;

function assignments(members: Responses['JoinGroup']['members']): { memberId: string; memberAssignment: Buffer }[] {
  const bids = new Map<string, Bid>(
    members.map(({ memberId, memberMetadata }) => [
      memberId,
      JSON.parse(String(MemberMetadata.decode(memberMetadata)?.userData)),
    ]),
  );
  return [...assign(bids)].map(([memberId, share]) => {
    const assignment = { [(bids.get(memberId) as Bid).topic]: share.partitions };
    const userData = Buffer.from(JSON.stringify(share));
    return { memberId, memberAssignment: MemberAssignment.encode({ version: 0, assignment, userData }) };
  });
}

/** One member's talk with its group's coordinator. Only commits and heartbeats may overlap a join, and nothing else may overlap. */
export class Membership {
  readonly #cluster: Cluster;
  readonly #groupId: string;
  readonly #topic: string;
  readonly #stranded: StrandedMembers;
  #coordinator: Address | undefined;
  #call: Call<unknown> | undefined;
  /** A join or sync that the coordinator may hold. */
  #held: Call<unknown> | undefined;
  #memberId: string;
  #generation = -1;
  #claim: Claim | undefined;
  #confirmedAt = Number.NEGATIVE_INFINITY;
  /** The coordinator has not been waiting for this member's join or sync since before this. */
  #stableAt: number;
  #joining = false;
  #interrupted = false;
  #closed = false;

  constructor(cluster: Cluster, groupId: string, topic: string, stranded: StrandedMembers) {
    this.#cluster = cluster;
    this.#groupId = groupId;
    this.#topic = topic;
    this.#stranded = stranded;
    const former = stranded.get(groupId)?.pop();
    this.#memberId = former?.memberId ?? '';
    this.#claim = former?.claim;
    this.#stableAt = former?.stableAt ?? Number.NEGATIVE_INFINITY;
  }

  /** The coordinator may have given this member's partitions to others. */
  get lapsed(): boolean {
    return performance.now() - this.#confirmedAt > this.#cluster.settings.consumer.sessionTimeout;
  }

  async committed(partitions: number[]): Promise<CommittedOffset[]> {
    const topics = [{ topic: this.#topic, partitions: partitions.map((partition) => ({ partition })) }];
    return (await this.#ask('OffsetFetch', { topics })).responses.flatMap((topic) => topic.partitions);
  }

  /** Makes a new group skip what the topic holds. Kafka refuses this once the group has members. */
  async startAtEnd(): Promise<void> {
    const known = await this.committed([...this.#cluster.leaders(this.#topic).keys()]);
    if (known.some(({ offset }) => Number(offset) >= 0)) return;
    const ends = await this.#cluster.offsets(this.#topic, LATEST);
    const topics = [{ topic: this.#topic, partitions: ends }];
    await this.#ask('OffsetCommit', { memberId: '', topics }).catch((error) => {
      if (!isKafkaError(error, ERROR.unknownMember, ERROR.illegalGeneration)) throw error;
    });
  }

  /** The partitions of the stranded member that this one carries on from. Rejects if the group has moved on since. */
  async resume(): Promise<number[]> {
    if (!this.#claim) return [];
    this.#generation = this.#claim.generation;
    await this.heartbeat();
    return this.#claim.partitions;
  }

  /** Calls `admitted` if Kafka shows, before the rebalance, that it has nothing against this member. */
  async join(partitions: number, owned: number[], admitted: () => void): Promise<Share> {
    const { sessionTimeout, rebalanceTimeout } = this.#cluster.settings.consumer;
    // Kafka rebalances only if the bytes differ from this member's last.
    const userData = Buffer.from(JSON.stringify({ topic: this.#topic, partitions, owned, nonce: randomUUID() }));
    const metadata = MemberMetadata.encode({ version: 0, topics: [this.#topic], userData });
    const groupProtocols = [{ name: PROTOCOL, metadata }];
    const request = { sessionTimeout, rebalanceTimeout, protocolType: 'consumer', groupProtocols };
    const joinedAt = performance.now();
    this.#joining = true;
    // The next generation may begin unseen, and give away what this join does not name.
    if (this.#claim) this.#claim.partitions = owned;
    const joined = await this.#rebalance('JoinGroup', request).catch((error) => {
      if (!isKafkaError(error, ERROR.memberIdRequired)) throw error;
      this.#memberId = error.memberId;
      admitted();
      return this.#rebalance('JoinGroup', request);
    });
    this.#memberId = joined.memberId;
    this.#generation = joined.generationId;
    this.#stableAt = joinedAt;
    const sentAt = performance.now();
    const { memberAssignment } = await this.#rebalance('SyncGroup', {
      generationId: joined.generationId,
      groupAssignment: assignments(joined.members),
    });
    this.#joining = false;
    this.#confirm(sentAt, false);
    const share: Share = JSON.parse(String(MemberAssignment.decode(memberAssignment)?.userData));
    this.#claim = { generation: joined.generationId, partitions: share.partitions };
    return share;
  }

  /** Gives whether the member must join again. */
  async heartbeat(): Promise<boolean> {
    const sentAt = performance.now();
    const rebalancing = await this.#ask('Heartbeat', {}).then(
      () => false,
      (error) => isKafkaError(error, ERROR.rebalancing) || Promise.reject(error),
    );
    this.#confirm(sentAt, rebalancing || this.#joining);
    return rebalancing;
  }

  /** Right after a heartbeat, leaves the next ones to the connection until `dropped`. Gives a function that ends it. */
  idle(dropped: () => void): () => void {
    const confirmed = (sentAt: number): void => this.#confirm(sentAt, false);
    return this.#cluster.heartbeats(this.#coordinator as Address).add({ identity: this.#identity, confirmed, dropped });
  }

  /** With `atOnce`, it waits behind no other member's request. */
  async commit(partitions: CommittedOffset[], atOnce = false): Promise<void> {
    if (partitions.length > 0)
      await this.#ask('OffsetCommit', { topics: [{ topic: this.#topic, partitions }] }, { atOnce });
  }

  /** Ends the wait for a rebalance, and starts no other. */
  interrupt(): void {
    this.#interrupted = true;
    this.#held?.cancel();
  }

  /** Also commits these, if it can. A bus that closes may have a thousand members, and two seconds for them all. */
  async leave(partitions: CommittedOffset[]): Promise<void> {
    if (!this.#memberId) return;
    this.#coordinator ??= await this.#cluster.coordinator(this.#groupId);
    if (this.#closed) return;
    const identity = this.#identity;
    const topics = [{ topic: this.#topic, partitions }];
    this.#call = this.#cluster.pool('group', this.#coordinator).pipeline(async (channel) => {
      if (partitions.length > 0) channel.request('OffsetCommit', { ...identity, topics }).catch(() => {});
      await channel.request('LeaveGroup', identity).catch((error) => {
        if (!isKafkaError(error, ERROR.unknownMember)) throw error;
      });
      this.#memberId = '';
    });
    await this.#call.answer;
  }

  close(): void {
    this.#closed = true;
    this.#call?.cancel();
    this.#held?.cancel();
    const others = this.#stranded.get(this.#groupId) ?? [];
    const member = { memberId: this.#memberId, claim: this.#claim, stableAt: this.#stableAt };
    if (member.memberId) this.#stranded.set(this.#groupId, [...others, member]);
    this.#memberId = '';
  }

  get #identity(): Identity {
    return { groupId: this.#groupId, memberId: this.#memberId, groupGenerationId: this.#generation };
  }

  /** Heartbeats do not keep a member whose join or sync has not arrived within `rebalanceTimeout`. */
  #confirm(sentAt: number, rebalancing: boolean): void {
    const { sessionTimeout, rebalanceTimeout } = this.#cluster.settings.consumer;
    if (!rebalancing) this.#stableAt = Math.max(this.#stableAt, sentAt);
    const latest = this.#stableAt + Math.max(0, rebalanceTimeout - sessionTimeout);
    this.#confirmedAt = Math.max(this.#confirmedAt, Math.min(sentAt, latest));
  }

  #rebalance<Api extends 'JoinGroup' | 'SyncGroup'>(api: Api, params: object): Promise<Responses[Api]> {
    // A join with no id is answered at once, with the id that leaving needs.
    const atOnce = this.#memberId !== '';
    return this.#ask(api, params, { holdMs: this.#cluster.settings.consumer.rebalanceTimeout, atOnce });
  }

  #ask<Api extends keyof Responses>(
    api: Api,
    params: object,
    { holdMs = 0, atOnce = false } = {},
  ): Promise<Responses[Api]> {
    const attempt = async (): Promise<Responses[Api]> => {
      this.#coordinator ??= await this.#cluster.coordinator(this.#groupId);
      if (this.#closed || (holdMs && this.#interrupted)) throw new Error('the consumer was closed');
      const call = this.#cluster
        .pool('group', this.#coordinator)
        .call(atOnce, (channel) => channel.request(api, { ...this.#identity, ...params }, holdMs));
      if (holdMs && atOnce) this.#held = call;
      else this.#call = call;
      try {
        const answer = await call.answer;
        if (answer === undefined) throw new Error('the consumer was closed');
        return answer;
      } catch (error) {
        if (isKafkaError(error, ERROR.unknownMember)) [this.#memberId, this.#claim] = ['', undefined];
        if (isCoordinatorAway(error)) this.#coordinator = undefined;
        throw error;
      }
    };
    return this.#cluster.patiently(attempt, (error) => !this.#interrupted && isCoordinatorAway(error));
  }
}
