#include "pipe/result_tracker.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/tree.h"
#include "base/units.h"

constexpr size_t MAX_LISTED_NAMES = 200;

struct subscriber_failure {
	const char *name;
	const char *reason;
};

static int compare_subscribers(const struct tracked_subscriber *a,
			       const struct tracked_subscriber *b)
{
	return id_compare(&a->id, &b->id);
}

TREE_GENERATE(result_tree, tracked_subscriber, tree_entry, compare_subscribers)

static void remove_subscriber(struct result_tracker *tracker, struct tracked_subscriber *subscriber)
{
	tracker->state_counts[subscriber->state]--;
	RB_REMOVE(result_tree, &tracker->subscribers, subscriber);
	free(subscriber->reason);
	free(subscriber);
}

void result_tracker_clear(struct result_tracker *tracker)
{
	struct tracked_subscriber *subscriber, *next;

	RB_FOREACH_SAFE (subscriber, result_tree, &tracker->subscribers, next)
		remove_subscriber(tracker, subscriber);
	free(tracker->route_error);
	free(tracker->decline_reason);
	*tracker = (struct result_tracker){};
}

/* The cast is for the macros of <sys/tree.h>, which accept no const. */
static struct tracked_subscriber *find_subscriber(const struct result_tracker *tracker,
						  const struct id *id)
{
	return RB_FIND(result_tree, (struct result_tree *)&tracker->subscribers,
		       &(struct tracked_subscriber){ .id = *id });
}

static struct tracked_subscriber *add_subscriber(struct result_tracker *tracker,
						 const struct node *node)
{
	size_t name_size = strlen(node->name) + 1;
	struct tracked_subscriber *subscriber =
		memory_allocate_zeroed(1, sizeof(*subscriber) + name_size);

	subscriber->id = node->id;
	memcpy(subscriber->name, node->name, name_size);
	RB_INSERT(result_tree, &tracker->subscribers, subscriber);
	tracker->state_counts[SUBSCRIBER_JOINED]++;
	return subscriber;
}

static void set_state(struct result_tracker *tracker, struct tracked_subscriber *subscriber,
		      enum subscriber_state state)
{
	tracker->state_counts[subscriber->state]--;
	tracker->state_counts[state]++;
	subscriber->state = state;
}

static bool apply_response(struct result_tracker *tracker, struct tracked_subscriber *subscriber,
			   enum response_kind kind)
{
	enum subscriber_state old_state = subscriber->state;

	if (old_state == SUBSCRIBER_FAILED)
		return false;
	if (kind == RESPONSE_JOIN) {
		subscriber->pending_join_count++;
		set_state(tracker, subscriber, SUBSCRIBER_JOINED);
	} else if (kind == RESPONSE_FAILED) {
		set_state(tracker, subscriber, SUBSCRIBER_FAILED);
	} else if (kind == RESPONSE_COMPLETE && subscriber->pending_join_count > 1) {
		subscriber->pending_join_count--;
	} else if (kind == RESPONSE_COMPLETE) {
		subscriber->pending_join_count = 0;
		set_state(tracker, subscriber, SUBSCRIBER_CONFIRMED);
	}
	return subscriber->state != old_state && subscriber->state != SUBSCRIBER_JOINED;
}

static void record_decline(struct result_tracker *tracker, const struct response *response)
{
	const char *name = response->subscriber.name;

	if (!tracker->decline_reason)
		tracker->decline_reason =
			text_format("%s%s%s", name, name[0] ? ": " : "", response->reason);
}

bool result_tracker_add_response(struct result_tracker *tracker, const struct pipe_info *info,
				 const struct response *response)
{
	bool has_subscriber = !id_is_nil(&response->subscriber.id);

	tracker->is_all_queried |= response->kind == RESPONSE_ALL_QUERIED;
	tracker->is_sent |= response->kind == RESPONSE_SENT;
	if (response->kind == RESPONSE_FAILED && !has_subscriber && !tracker->route_error)
		tracker->route_error = text_copy(response->reason);
	/* An unacknowledged pipe tracks no subscribers, so a failure counts as a decline. */
	if (response->kind == RESPONSE_DECLINE ||
	    (response->kind == RESPONSE_FAILED && !pipe_info_is_acknowledged(info)))
		record_decline(tracker, response);
	if (!has_subscriber || !pipe_info_is_acknowledged(info) ||
	    response->kind == RESPONSE_DECLINE)
		return false;
	struct tracked_subscriber *subscriber = find_subscriber(tracker, &response->subscriber.id);

	if (response->kind == RESPONSE_REPLACED) {
		if (subscriber)
			remove_subscriber(tracker, subscriber);
		return false;
	}
	if (!subscriber)
		subscriber = add_subscriber(tracker, &response->subscriber);
	bool is_new_result = apply_response(
		tracker, subscriber, response_is_join(response) ? RESPONSE_JOIN : response->kind);

	if (is_new_result && response->kind == RESPONSE_FAILED && !tracker->is_aborted)
		subscriber->reason = text_copy(response->reason);
	return is_new_result;
}

void result_tracker_add_presence(struct result_tracker *tracker, const struct response *response,
				 uint64_t now_ns)
{
	struct tracked_subscriber *subscriber = find_subscriber(tracker, &response->subscriber.id);
	uint64_t first_seen_ns = now_ns - MIN(response->presence.age_ns, now_ns);

	if (!subscriber) {
		subscriber = add_subscriber(tracker, &response->subscriber);
		subscriber->first_seen_ns = NEVER;
	}
	subscriber->presence = response->presence;
	/* Each estimate is late by the transit time of its response. */
	subscriber->first_seen_ns = MIN(subscriber->first_seen_ns, first_seen_ns);
}

const struct tracked_subscriber *result_tracker_get_next(const struct result_tracker *tracker,
							 const struct tracked_subscriber *previous)
{
	return TREE_GET_NEXT(result_tree, (struct result_tree *)&tracker->subscribers,
			     (struct tracked_subscriber *)previous);
}

const struct tracked_subscriber *
result_tracker_fail_next_pending(struct result_tracker *tracker,
				 const struct tracked_subscriber *previous)
{
	struct tracked_subscriber *subscriber = (struct tracked_subscriber *)previous;

	do
		subscriber = TREE_GET_NEXT(result_tree, &tracker->subscribers, subscriber);
	while (subscriber && subscriber->state != SUBSCRIBER_JOINED);
	if (subscriber)
		set_state(tracker, subscriber, SUBSCRIBER_FAILED);
	return subscriber;
}

uint32_t result_tracker_count_joined(const struct result_tracker *tracker)
{
	return tracker->state_counts[SUBSCRIBER_JOINED] +
	       tracker->state_counts[SUBSCRIBER_CONFIRMED] +
	       tracker->state_counts[SUBSCRIBER_FAILED];
}

const char *result_tracker_get_pending_name(const struct result_tracker *tracker,
					    const struct id *id)
{
	const struct tracked_subscriber *subscriber = find_subscriber(tracker, id);

	return subscriber && subscriber->state == SUBSCRIBER_JOINED ? subscriber->name : nullptr;
}

const char *result_tracker_get_first_pending_name(const struct result_tracker *tracker)
{
	struct result_tree subscribers = tracker->subscribers; /* drops the const */
	struct tracked_subscriber *subscriber;

	RB_FOREACH (subscriber, result_tree, &subscribers)
		if (subscriber->state == SUBSCRIBER_JOINED)
			return subscriber->name;
	return nullptr;
}

char *result_tracker_format_joined(struct result_tracker *tracker, uint32_t expected_count)
{
	char *text = text_format("%" PRIu32 " of %" PRIu32 " receivers joined",
				 result_tracker_count_joined(tracker), expected_count);
	struct tracked_subscriber *subscriber;
	size_t listed_count = 0;

	RB_FOREACH (subscriber, result_tree, &tracker->subscribers) {
		text_append(&text, "%s %s", listed_count == 0 ? ":" : ",",
			    listed_count < MAX_LISTED_NAMES ? subscriber->name : "...");
		if (listed_count++ == MAX_LISTED_NAMES)
			break;
	}
	return text;
}

const char *result_tracker_get_default_reason(const struct result_tracker *tracker,
					      const struct pipe *pipe)
{
	/* The peer of a duplex pipe has the better reason, since it also receives the local one. */
	if (pipe->state == PIPE_ABORTED &&
	    !(pipe->info->is_duplex && (tracker->route_error || tracker->decline_reason)))
		return pipe->reason;
	if (tracker->route_error)
		return tracker->route_error;
	return tracker->decline_reason ? tracker->decline_reason : "no receiver confirmed the pipe";
}

static int compare_failures(const void *a_pointer, const void *b_pointer)
{
	const struct subscriber_failure *a = a_pointer, *b = b_pointer;
	int order = strcmp(a->reason, b->reason);

	return order ? order : strverscmp(a->name, b->name);
}

/*
 * Returns "a, b: REASON; c: REASON" for free(), or nullptr if no subscriber failed. Subscribers
 * with no result are listed with `default_reason`, unless that is nullptr.
 */
static char *format_failures(const struct result_tracker *tracker, const char *default_reason)
{
	struct result_tree subscribers = tracker->subscribers; /* drops the const */
	struct subscriber_failure failures[MAX_LISTED_NAMES];
	struct tracked_subscriber *subscriber;
	size_t failure_count = 0, listed_count = 0;

	RB_FOREACH (subscriber, result_tree, &subscribers) {
		const char *reason = subscriber->state == SUBSCRIBER_JOINED ? default_reason
									    : subscriber->reason;

		if (reason && failure_count++ < MAX_LISTED_NAMES)
			failures[listed_count++] =
				(struct subscriber_failure){ subscriber->name, reason };
	}
	if (failure_count == 0)
		return nullptr;
	qsort(failures, listed_count, sizeof(*failures), compare_failures);
	char *text = text_copy("");

	for (size_t i = 0; i < listed_count; i++) {
		bool is_last = i + 1 == listed_count;

		if (!is_last && strcmp(failures[i].reason, failures[i + 1].reason) == 0)
			text_append(&text, "%s, ", failures[i].name);
		else
			text_append(&text, "%s: %s%s", failures[i].name, failures[i].reason,
				    is_last ? "" : "; ");
	}
	if (failure_count > listed_count)
		text_append(&text, "; %zu more failed (--report lists all)",
			    failure_count - listed_count);
	return text;
}

struct error *result_tracker_create_error(const struct result_tracker *tracker,
					  const struct pipe *pipe, uint32_t repeat_count)
{
	uint32_t joined_count = result_tracker_count_joined(tracker),
		 confirmed_count = tracker->state_counts[SUBSCRIBER_CONFIRMED];
	bool is_fully_sent =
		pipe->state == PIPE_ENDED && pipe->dequeued.bytes == pipe->written.bytes;
	bool is_aborted = pipe->state == PIPE_ABORTED && !pipe->info->is_duplex;
	const char *reason = result_tracker_get_default_reason(tracker, pipe);

	if (is_fully_sent && joined_count == 0 &&
	    (tracker->is_sent || (!pipe_info_is_acknowledged(pipe->info) && !tracker->route_error)))
		return nullptr;
	/* A further pass stays open if its receivers disappear. */
	bool has_ended =
		pipe->state == PIPE_ENDED || (pipe->state == PIPE_OPEN && pipe_is_rewindable(pipe));

	if (has_ended && confirmed_count > 0 && confirmed_count == joined_count)
		return nullptr;
	char *failures =
		format_failures(tracker, joined_count > 1 && !is_aborted ? reason : nullptr);
	const char *details = failures ? failures : reason;
	struct error *error;

	if (is_aborted && failures)
		error = error_create(ERROR_REMOTE, "%s; %s", reason, failures);
	else if (is_aborted || joined_count <= 1)
		error = error_create(ERROR_REMOTE, "%s", details);
	else
		error = error_create(
			ERROR_REMOTE, "%" PRIu32 " of %" PRIu32 " receivers confirmed; %s",
			confirmed_count - repeat_count, joined_count - repeat_count, details);
	free(failures);
	return error;
}
