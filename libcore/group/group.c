#include "group/group.h"

#include <string.h>

#include "base/memory.h"
#include "base/tree.h"
#include "group/remote_sender.h"
#include "group/sender.h"
#include "group/subscription_query.h"

constexpr uint64_t DEFAULT_CACHE_SIZE = 64 * MIB;

struct group {
	struct group_state state;
	struct task task;
	/* One multicast sender, and a unicast sender for each destination of reply pipes. */
	TAILQ_HEAD(, group_sender) senders;
	RB_HEAD(remote_sender_tree, remote_sender) remote_senders;
	size_t remote_sender_count;
	struct lru_map feedback_decryptors;
	struct subscription_query *subscription_query; /* or nullptr */
};

/* The decryptor for the FEEDBACK datagrams of one receiver. */
struct feedback_decryptor {
	struct lru_entry entry;
	uint64_t tag;
	struct decryptor decryptor;
};

/* A received datagram. */
struct rx_datagram {
	const union udp_address *source_address;
	const uint8_t *data;
	size_t size;
	struct datagram_header header;
	struct reader body;
	/* For an unknown tag. Stored only after authentication, so forgeries use no memory. */
	struct decryptor new_decryptor;
	bool owns_new_decryptor;
	uint8_t plaintext[MAX_DATAGRAM_SIZE];
};

static int compare_remote_senders(const struct remote_sender *a, const struct remote_sender *b)
{
	return COMPARE(a->feedback.sender_tag, b->feedback.sender_tag);
}

TREE_GENERATE(remote_sender_tree, remote_sender, tree_entry, compare_remote_senders)

static void destroy_feedback_decryptor(void *item)
{
	struct feedback_decryptor *cached = item;

	decryptor_clear(&cached->decryptor);
	free(cached);
}

static const struct lru_map_type feedback_decryptor_type = {
	LRU_MAP_KEY(struct feedback_decryptor, tag), .destroy_item = destroy_feedback_decryptor,
	.max_count = 2 * MAX_GROUP_RECEIVERS
};

struct group_config group_get_default_config(void)
{
	return (struct group_config){ .limits = limits_get_defaults(),
				      .cache_size = DEFAULT_CACHE_SIZE,
				      .datagram_size = DEFAULT_DATAGRAM_SIZE };
}

static void remove_sender(struct group *group, struct group_sender *sender)
{
	TAILQ_REMOVE(&group->senders, sender, entry);
	sender_destroy(sender);
}

static void remove_remote_sender(struct remote_sender *remote)
{
	struct group *group = CONTAINER_OF(remote->feedback.batch.group, struct group, state);

	RB_REMOVE(remote_sender_tree, &group->remote_senders, remote);
	group->remote_sender_count--;
	remote_sender_destroy(remote);
}

static void group_run_task(struct task *task)
{
	struct group *group = CONTAINER_OF(task, struct group, task);
	struct group_sender *sender, *next;

	TAILQ_FOREACH_SAFE (sender, &group->senders, entry, next)
		if (sender->transmitter.batch.destination && sender_is_idle(sender))
			remove_sender(group, sender);
	task_wake(group->state.owner);
}

/*
 * Returns the address from which the request of the reply `info` is arriving, or else any pipe of
 * its addressee, or nullptr. Of redundant relays, only the one with the request has a return route.
 */
static const union udp_address *find_reply_address(struct group *group,
						   const struct pipe_info *info)
{
	struct remote_sender *remote;

	if (!pipe_info_is_addressed(info))
		return nullptr;
	RB_FOREACH (remote, remote_sender_tree, &group->remote_senders)
		if (remote_sender_has_request(remote, info))
			return &remote->feedback.sender_address;
	RB_FOREACH (remote, remote_sender_tree, &group->remote_senders)
		if (remote_sender_has_pipe_from(remote, &info->destination_id))
			return &remote->feedback.sender_address;
	return nullptr;
}

static bool is_same_destination(const union udp_address *a, const union udp_address *b)
{
	return a && b ? memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0 : a == b;
}

static bool can_accept_pipe(struct port *port, const struct pipe_info *info)
{
	const struct group_state *state = CONTAINER_OF(port, struct group_state, port);

	return !info->is_duplex && (!state->config.is_reply_only || pipe_info_is_addressed(info));
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct group *group = CONTAINER_OF(port, struct group, state.port);
	const union udp_address *destination = find_reply_address(group, pipe->info);
	struct group_sender *sender;

	TAILQ_FOREACH (sender, &group->senders, entry)
		if (is_same_destination(sender->transmitter.batch.destination, destination))
			break;
	if (!sender) {
		sender = sender_create(&group->state, destination, &group->task);
		TAILQ_INSERT_TAIL(&group->senders, sender, entry);
	}
	sender_add_pipe(sender, pipe);
}

struct group *group_create(const struct group_config *config, const struct group_context *context)
{
	struct group *group = NEW(struct group);

	group->state = (struct group_state){
		.config = *config,
		.scheduler = context->scheduler,
		.network = context->network,
		.memory_budget = context->memory_budget,
		.rate_limiter = context->rate_limiter,
		.log = context->log,
		.owner = context->owner,
		.port = { .can_accept = can_accept_pipe,
			  .accept = accept_pipe,
			  .manifest_mode = MANIFESTS_EXCHANGED },
		.gso_buffer = memory_reallocate(nullptr, 1, MAX_GSO_BATCH_SIZE),
	};
	context->network->group = group;
	peer_table_init(&group->state.peers);
	repair_cache_init(&group->state.repair_cache, config->cache_size);
	repair_cache_init(&group->state.manifest_cache, UINT64_MAX);
	task_init(&group->task, context->scheduler, group_run_task);
	TAILQ_INIT(&group->senders);
	lru_map_init(&group->feedback_decryptors, &feedback_decryptor_type);
	return group;
}

void group_destroy(struct group *group)
{
	struct network *network = group->state.network;
	struct remote_sender *remote, *next_remote;
	struct group_sender *sender, *next_sender;

	switch_detach_port(&group->state.port);
	TAILQ_FOREACH_SAFE (sender, &group->senders, entry, next_sender)
		remove_sender(group, sender);
	RB_FOREACH_SAFE (remote, remote_sender_tree, &group->remote_senders, next_remote)
		remove_remote_sender(remote);
	subscription_query_destroy(group->subscription_query);
	lru_map_clear(&group->feedback_decryptors);
	lru_map_clear(&group->state.peers.map);
	compressor_clear(&group->state.compressor);
	task_cancel(&group->task);
	free(group->state.gso_buffer);
	free(group);
	network->group = nullptr;
	if (network->close)
		network->close(network);
}

struct port *group_get_port(struct group *group)
{
	return &group->state.port;
}

/* Logs the first failure, because a wrong key would otherwise look like an absent peer. */
static void report_auth_failure(struct group_state *state, const struct rx_datagram *datagram,
				const char *reason)
{
	if (state->counters.auth_failure_count++ == 0)
		log_notice(state->log, "ignoring datagrams from %s: %s",
			   state->network->format_address(datagram->source_address).text, reason);
}

/*
 * Sets the `body` of an encrypted datagram. `decryptor` is nullptr if the tag is unknown. Returns
 * false if the datagram must be discarded.
 */
static bool decrypt_datagram(struct group_state *state, struct rx_datagram *datagram,
			     struct decryptor *decryptor)
{
	if (!datagram->header.is_encrypted)
		return true;
	if (!decryptor) {
		decryptor = &datagram->new_decryptor;
		datagram->owns_new_decryptor = true;
		decryptor_init(decryptor, state->config.key, &datagram->header);
	}
	enum decrypt_result result =
		decryptor_decrypt_datagram(decryptor, &datagram->header, datagram->data,
					   datagram->size, datagram->plaintext, &datagram->body);

	if (result == DECRYPT_AUTH_FAILED)
		report_auth_failure(state, datagram, "wrong --key or per-user key");
	else if (result == DECRYPT_REPLAYED)
		state->counters.replayed_count++;
	return result == DECRYPT_OK;
}

static struct group_sender *find_sender(struct group *group, uint64_t tag)
{
	struct group_sender *sender;

	TAILQ_FOREACH (sender, &group->senders, entry)
		if (record_batch_get_tag(&sender->transmitter.batch) == tag)
			break;
	return sender;
}

static bool is_query_tag(const struct subscription_query *query, uint64_t tag)
{
	return query && record_batch_get_tag(&query->batch) == tag;
}

static struct remote_sender *find_remote_sender(struct group *group, uint64_t tag)
{
	struct remote_sender key;

	key.feedback.sender_tag = tag;
	return RB_FIND(remote_sender_tree, &group->remote_senders, &key);
}

static void handle_feedback(struct group *group, struct rx_datagram *datagram)
{
	const union udp_address *address = datagram->source_address;
	struct subscription_query *query = group->subscription_query;
	uint64_t tag = datagram->header.tag;
	struct feedback_decryptor *cached = lru_map_find(&group->feedback_decryptors, &tag);
	struct feedback feedback;

	if (cached)
		lru_map_touch(&cached->entry);
	if (!decrypt_datagram(&group->state, datagram, cached ? &cached->decryptor : nullptr))
		return;
	if (datagram_decode_feedback(&datagram->body, &feedback) != DECODE_OK ||
	    !record_validate_all(datagram->body)) {
		group->state.counters.invalid_count++;
		return;
	}
	struct group_sender *sender = find_sender(group, feedback.sender_tag);

	if (!sender && !is_query_tag(query, feedback.sender_tag))
		return;
	if (datagram->owns_new_decryptor) {
		cached = NEW(struct feedback_decryptor);
		cached->tag = tag;
		cached->decryptor = datagram->new_decryptor;
		datagram->owns_new_decryptor = false;
		lru_map_insert(&group->feedback_decryptors, &cached->entry);
	}
	if (sender)
		sender_handle_feedback(sender, address, tag, &feedback, datagram->body);
	else
		subscription_query_handle_feedback(query, address, &feedback, datagram->body);
}

/* At the limit, evicts a sender without rx pipes, so that it cannot lock out an active one. */
static bool reserve_sender_slot(struct group *group)
{
	struct remote_sender *remote;

	if (group->remote_sender_count < MAX_GROUP_SENDERS)
		return true;
	RB_FOREACH (remote, remote_sender_tree, &group->remote_senders) {
		if (RB_EMPTY(&remote->rx_pipes)) {
			remove_remote_sender(remote);
			return true;
		}
	}
	if (group->state.counters.refused_sender_count++ == 0)
		log_notice(group->state.log, "ignoring a new sender: limit of %u senders reached",
			   MAX_GROUP_SENDERS);
	return false;
}

static void handle_notice(struct group *group, struct rx_datagram *datagram)
{
	uint64_t tag = datagram->header.tag;
	struct remote_sender *remote = find_remote_sender(group, tag);
	struct notice notice;

	/* Multicast loopback returns this engine's own datagrams. */
	if (!remote && (find_sender(group, tag) || is_query_tag(group->subscription_query, tag)))
		return;
	if (!decrypt_datagram(&group->state, datagram, remote ? &remote->decryptor : nullptr))
		return;
	if (datagram_decode_notice(&datagram->body, &notice) != DECODE_OK ||
	    !record_validate_all(datagram->body)) {
		group->state.counters.invalid_count++;
		return;
	}
	if (!remote) {
		if (!reserve_sender_slot(group))
			return;
		remote = remote_sender_create(&group->state, tag, remove_remote_sender);
		if (datagram->owns_new_decryptor)
			remote->decryptor = datagram->new_decryptor;
		datagram->owns_new_decryptor = false;
		RB_INSERT(remote_sender_tree, &group->remote_senders, remote);
		group->remote_sender_count++;
	}
	remote_sender_handle_notice(remote, datagram->source_address, &notice, datagram->body);
}

static void handle_symbol(struct group *group, struct rx_datagram *datagram)
{
	struct remote_sender *remote = find_remote_sender(group, datagram->header.tag);
	struct symbol symbol;

	if (!remote || !decrypt_datagram(&group->state, datagram, &remote->decryptor))
		return;
	if (datagram_decode_symbol(&datagram->body, &symbol) == DECODE_OK)
		remote_sender_handle_symbol(remote, &symbol);
	else
		group->state.counters.invalid_count++;
}

void group_receive_datagram(struct group *group, const union udp_address *source_address,
			    const uint8_t *data, size_t size)
{
	struct group_state *state = &group->state;
	bool has_key = state->config.key != nullptr;
	struct rx_datagram datagram; /* not zeroed: it is large, and this runs for every datagram */

	datagram.source_address = source_address;
	datagram.data = data;
	datagram.size = size;
	datagram.owns_new_decryptor = false;
	if (datagram_decode_envelope(data, size, &datagram.header, &datagram.body) != DECODE_OK)
		state->counters.invalid_count++;
	else if (datagram.header.is_encrypted != has_key)
		report_auth_failure(state, &datagram,
				    has_key ? "the peer uses no --key"
					    : "the peer requires a --key");
	else if (datagram.header.type == DATAGRAM_PIECE)
		handle_symbol(group, &datagram);
	else if (datagram.header.type == DATAGRAM_NOTICE)
		handle_notice(group, &datagram);
	else
		handle_feedback(group, &datagram);
	if (datagram.owns_new_decryptor)
		decryptor_clear(&datagram.new_decryptor);
}

void group_resume_sending(struct group *group)
{
	struct group_sender *sender;

	TAILQ_FOREACH (sender, &group->senders, entry)
		task_wake(&sender->task);
}

void group_start_subscription_query(struct group *group, struct subscription_observer *observer)
{
	group->subscription_query = subscription_query_create(&group->state, observer);
}

void group_stop_joining(struct group *group)
{
	group->state.is_closing = true;
}

bool group_is_idle(const struct group *group)
{
	const struct group_sender *sender;

	TAILQ_FOREACH (sender, &group->senders, entry)
		if (!sender_is_idle(sender))
			return false;
	return group->state.open_pipe_count == 0;
}

bool group_is_receiving(const struct group *group)
{
	return group->state.receiving_pipe_count > 0;
}

bool group_has_first_sender(const struct group *group)
{
	return group->state.has_first_sender;
}

const struct group_counters *group_get_counters(const struct group *group)
{
	return &group->state.counters;
}
