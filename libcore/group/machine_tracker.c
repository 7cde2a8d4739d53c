#include "group/machine_tracker.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/tree.h"
#include "group/group_config.h"

constexpr size_t MAX_TRACKED_SUBSCRIBERS = 2 * MAX_GROUP_SUBSCRIBERS;

struct machine_subscriber {
	RB_ENTRY(machine_subscriber) tree_entry;
	RB_ENTRY(machine_subscriber) id_entry;
	struct node node;
	uint64_t tag;
	union udp_address host;
	const struct remote_receiver *remote; /* nullptr once it has a result */
	uint64_t first_seen_ns;
	uint64_t last_seen_ns; /* valid once it has a result */
	/* The earliest `first_seen_ns` of it and of the confirmed subscribers that it replaces. */
	uint64_t machine_seen_ns;
	enum subscriber_state state;
	bool is_repeating; /* when it joined, a subscriber of its machine had confirmed */
	bool is_replaced;
};

/* The subscribers with one node name are adjacent. */
static int compare_subscribers(const struct machine_subscriber *a,
			       const struct machine_subscriber *b)
{
	int order = strcmp(a->node.name, b->node.name);

	if (order == 0)
		order = COMPARE(a->tag, b->tag);
	return order ? order : id_compare(&a->node.id, &b->node.id);
}

/* Those with one id are adjacent. */
static int compare_ids(const struct machine_subscriber *a, const struct machine_subscriber *b)
{
	int order = id_compare(&a->node.id, &b->node.id);

	return order ? order : compare_subscribers(a, b);
}

TREE_GENERATE(machine_subscriber_tree, machine_subscriber, tree_entry, compare_subscribers)
TREE_GENERATE(machine_id_tree, machine_subscriber, id_entry, compare_ids)

void machine_tracker_clear(struct machine_tracker *tracker)
{
	struct machine_subscriber *subscriber, *next;

	RB_FOREACH_SAFE (subscriber, machine_subscriber_tree, &tracker->subscribers, next) {
		RB_REMOVE(machine_subscriber_tree, &tracker->subscribers, subscriber);
		free((char *)subscriber->node.name);
		free(subscriber);
	}
	*tracker = (struct machine_tracker){};
}

/* Returns nullptr if the subscriber is new and the tracker is full. */
static struct machine_subscriber *find_or_add_subscriber(struct machine_tracker *tracker,
							 const struct remote_receiver *remote,
							 struct node node)
{
	struct machine_subscriber key = { .node = node,
					  .tag = remote->tag,
					  .host = remote->host,
					  .remote = remote,
					  .first_seen_ns = remote->first_feedback_ns,
					  .machine_seen_ns = remote->first_feedback_ns };
	struct machine_subscriber *subscriber =
		RB_FIND(machine_subscriber_tree, &tracker->subscribers, &key);

	if (subscriber || tracker->subscriber_count == MAX_TRACKED_SUBSCRIBERS)
		return subscriber;
	subscriber = NEW(struct machine_subscriber);
	*subscriber = key;
	subscriber->node.name = text_copy(node.name);
	RB_INSERT(machine_subscriber_tree, &tracker->subscribers, subscriber);
	RB_INSERT(machine_id_tree, &tracker->subscribers_by_id, subscriber);
	tracker->subscriber_count++;
	tracker->state_counts[SUBSCRIBER_JOINED]++;
	return subscriber;
}

/* Iterates over the subscribers with `name`. `previous` starts as nullptr. */
static struct machine_subscriber *get_next_with_name(struct machine_tracker *tracker,
						     const char *name,
						     struct machine_subscriber *previous)
{
	struct machine_subscriber key = { .node.name = name };
	struct machine_subscriber *next =
		previous ? RB_NEXT(machine_subscriber_tree, &tracker->subscribers, previous)
			 : RB_NFIND(machine_subscriber_tree, &tracker->subscribers, &key);

	return next && strcmp(next->node.name, name) == 0 ? next : nullptr;
}

static bool is_same_host(const struct machine_subscriber *a, const struct machine_subscriber *b)
{
	return memcmp(a->host.bytes, b->host.bytes, sizeof(a->host.bytes)) == 0;
}

static uint64_t get_last_seen(const struct machine_subscriber *subscriber)
{
	return subscriber->remote ? subscriber->remote->last_feedback_ns : subscriber->last_seen_ns;
}

/* Whether two hosts have used `name` at the same time, as machines that boot one image do. */
static bool is_name_ambiguous(struct machine_tracker *tracker, const char *name)
{
	struct machine_subscriber *first = get_next_with_name(tracker, name, nullptr);

	for (struct machine_subscriber *a = first; a; a = get_next_with_name(tracker, name, a)) {
		/* Of any two hosts, one is not the first. */
		if (is_same_host(a, first))
			continue;
		for (struct machine_subscriber *b = first; b;
		     b = get_next_with_name(tracker, name, b))
			if (!is_same_host(a, b) && a->first_seen_ns <= get_last_seen(b) &&
			    b->first_seen_ns <= get_last_seen(a))
				return true;
	}
	return false;
}

/* Of several receivers on one host, the one that is restarted is probably the one that failed. */
static bool is_better_predecessor(const struct machine_subscriber *a,
				  const struct machine_subscriber *b)
{
	if ((a->state == SUBSCRIBER_CONFIRMED) != (b->state == SUBSCRIBER_CONFIRMED))
		return b->state == SUBSCRIBER_CONFIRMED;
	return get_last_seen(a) > get_last_seen(b);
}

/* Returns another subscriber with the id of `subscriber` that is not replaced, or nullptr. */
static struct machine_subscriber *find_with_same_id(struct machine_tracker *tracker,
						    const struct machine_subscriber *subscriber)
{
	struct machine_subscriber key = { .node = { subscriber->node.id, "" } };

	for (struct machine_subscriber *other =
		     RB_NFIND(machine_id_tree, &tracker->subscribers_by_id, &key);
	     other && id_is_equal(&other->node.id, &key.node.id);
	     other = RB_NEXT(machine_id_tree, &tracker->subscribers_by_id, other))
		if (other != subscriber && !other->is_replaced)
			return other;
	return nullptr;
}

/* Returns a subscriber of the machine of `subscriber` that was gone by `end_ns`, or nullptr. */
static struct machine_subscriber *find_predecessor(struct machine_tracker *tracker,
						   const struct machine_subscriber *subscriber,
						   uint64_t end_ns)
{
	const char *name = subscriber->node.name;
	bool must_match_host = is_name_ambiguous(tracker, name);
	struct machine_subscriber *other = find_with_same_id(tracker, subscriber), *best = nullptr;

	if (other)
		return other;
	while ((other = get_next_with_name(tracker, name, other))) {
		if (other == subscriber || other->is_replaced)
			continue;
		if (get_last_seen(other) < end_ns &&
		    (!must_match_host || is_same_host(other, subscriber)) &&
		    (!best || is_better_predecessor(other, best)))
			best = other;
	}
	return best;
}

static void send_presence(struct machine_tracker *tracker,
			  const struct machine_subscriber *subscriber, enum presence_state state)
{
	const struct group_state *group = tracker->batch->group;
	struct presence presence = {
		.sender_tag = record_batch_get_tag(tracker->batch),
		.host_id = id_hash_text(group->network->format_address(&subscriber->host).text),
		.age_ns = group->scheduler->now_ns - subscriber->machine_seen_ns,
		.state = state,
	};

	pipe_send_response(tracker->pipe, &(struct response){ .kind = RESPONSE_PRESENCE,
							      .subscriber = subscriber->node,
							      .status = STATUS_NONE,
							      .presence = presence });
}

static enum presence_state get_responding_state(const struct machine_subscriber *subscriber)
{
	return subscriber->is_repeating ? PRESENCE_REPEATING : PRESENCE_RESPONDING;
}

/* The origin has one entry for each id, so a predecessor with the same id is not counted twice. */
static bool has_confirmed_predecessor(struct machine_tracker *tracker,
				      const struct machine_subscriber *subscriber)
{
	const struct machine_subscriber *other =
		find_predecessor(tracker, subscriber, subscriber->first_seen_ns);

	return other && other->state == SUBSCRIBER_CONFIRMED &&
	       !id_is_equal(&other->node.id, &subscriber->node.id);
}

/* Returns whether `subscriber` has replaced any. */
static bool replace_predecessors(struct machine_tracker *tracker,
				 struct machine_subscriber *subscriber)
{
	uint64_t end_ns = subscriber->first_seen_ns;
	bool has_replaced = false;

	for (struct machine_subscriber *other;
	     (other = find_predecessor(tracker, subscriber, end_ns)); has_replaced = true) {
		bool has_confirmed = other->state == SUBSCRIBER_CONFIRMED;

		end_ns = MIN(end_ns, other->first_seen_ns);
		if (has_confirmed)
			subscriber->machine_seen_ns =
				MIN(subscriber->machine_seen_ns, other->machine_seen_ns);
		other->is_replaced = true;
		tracker->state_counts[other->state]--;
		pipe_send_response(tracker->pipe,
				   &(struct response){ .kind = RESPONSE_REPLACED,
						       .subscriber = other->node,
						       .status = has_confirmed ? 0 : STATUS_NONE });
	}
	return has_replaced;
}

/* Returns false if the result must not be forwarded. */
static bool record_result(struct machine_tracker *tracker, struct machine_subscriber *subscriber,
			  enum subscriber_state state, enum response_author author)
{
	subscriber->last_seen_ns = get_last_seen(subscriber);
	subscriber->remote = nullptr;
	if (subscriber->is_replaced && author == RESPONSE_AUTHOR_SENDER)
		return false;
	/* A replaced subscriber that sends a result was only silent, so it counts again. */
	if (!subscriber->is_replaced)
		tracker->state_counts[subscriber->state]--;
	subscriber->is_replaced = false;
	subscriber->state = state;
	tracker->state_counts[state]++;
	return true;
}

/* Returns false if the result `kind` must not be forwarded. */
static bool handle_result(struct machine_tracker *tracker, struct machine_subscriber *subscriber,
			  enum response_kind kind, enum response_author author)
{
	bool is_complete = kind == RESPONSE_COMPLETE, was_replaced = subscriber->is_replaced;

	if (!record_result(tracker, subscriber,
			   is_complete ? SUBSCRIBER_CONFIRMED : SUBSCRIBER_FAILED, author))
		return false;
	/* A RESPONSE_REPLACED with the id of `subscriber` has erased its presence at the origin. */
	if (is_complete && (replace_predecessors(tracker, subscriber) || was_replaced))
		send_presence(tracker, subscriber, PRESENCE_RESPONDING);
	return true;
}

void machine_tracker_forward_response(struct machine_tracker *tracker,
				      const struct remote_receiver *remote,
				      const struct response *response, enum response_author author)
{
	bool is_result = response->kind == RESPONSE_COMPLETE || response->kind == RESPONSE_FAILED;
	size_t old_count = tracker->subscriber_count;
	struct machine_subscriber *subscriber =
		is_result || response->kind == RESPONSE_JOIN
			? find_or_add_subscriber(tracker, remote, response->subscriber)
			: nullptr;

	if (tracker->subscriber_count > old_count) {
		subscriber->is_repeating = tracker->state_counts[SUBSCRIBER_CONFIRMED] > 0 &&
					   has_confirmed_predecessor(tracker, subscriber);
		send_presence(tracker, subscriber, get_responding_state(subscriber));
	}
	if (subscriber && is_result && subscriber->state == SUBSCRIBER_JOINED &&
	    !handle_result(tracker, subscriber, response->kind, author))
		return;
	pipe_send_response(tracker->pipe, response);
}

void machine_tracker_report_liveness(struct machine_tracker *tracker,
				     const struct remote_receiver *remote, struct node node,
				     bool is_silent)
{
	struct machine_subscriber key = { .node = node, .tag = remote->tag };
	const struct machine_subscriber *subscriber =
		RB_FIND(machine_subscriber_tree, &tracker->subscribers, &key);

	/* At the origin, the silence would apply to a restart with the same id. */
	if (!subscriber || subscriber->is_replaced ||
	    (is_silent && find_with_same_id(tracker, subscriber)))
		return;
	send_presence(tracker, subscriber,
		      is_silent ? PRESENCE_SILENT : get_responding_state(subscriber));
}

void machine_tracker_log_wait(struct log *log, const char *name, uint32_t confirmed_count,
			      uint32_t expected_count, uint64_t timeout_ns)
{
	log_notice(log,
		   "%s: %" PRIu32 " of %" PRIu32 " receivers confirmed; waiting up to %s "
		   "for the others to start or restart (--timeout)",
		   name, confirmed_count, expected_count, units_format_duration(timeout_ns).text);
}
