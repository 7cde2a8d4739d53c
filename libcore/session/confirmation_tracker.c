#include "session/confirmation_tracker.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/tree.h"
#include "base/units.h"

/* What a subscriber passes on to the one that replaces it. */
struct recipient_progress {
	struct id reported_id; /* under which the pipe's producer knows the subscriber */
	uint64_t instance;     /* of the sink in the latest attempt that it was listed in */
	uint64_t durable_count;
	uint64_t irrevocable_count;
	uint64_t sent_count;     /* when it last left an attempt: the sink has no more than these */
	uint64_t expiry_ns;      /* while it is absent */
	uint32_t started_number; /* of that attempt, or 0 */
};

struct recipient {
	RB_ENTRY(recipient) tree_entry;
	struct node node; /* owns the name */
	enum recipient_state state;
	uint32_t joined_number; /* of the standby attempt that it has joined, or 0 */
	uint64_t joined_instance;
	bool has_joined_initial; /* a failure of that attempt may still arrive for this id */
	char *absence_reason;    /* until it is logged; else nullptr */
	struct recipient_progress progress;
};

static int compare_recipients(const struct recipient *a, const struct recipient *b)
{
	return id_compare(&a->node.id, &b->node.id);
}

TREE_GENERATE(recipient_tree, recipient, tree_entry, compare_recipients)

static struct recipient *add_recipient(struct confirmation_tracker *tracker,
				       const struct node *node)
{
	struct recipient *recipient = NEW(struct recipient);

	recipient->node = (struct node){ node->id, text_copy(node->name) };
	recipient->progress.reported_id = node->id;
	RB_INSERT(recipient_tree, &tracker->recipients, recipient);
	tracker->state_counts[RECIPIENT_UNUSED]++;
	tracker->recipient_count++;
	return recipient;
}

static void remove_recipient(struct confirmation_tracker *tracker, struct recipient *recipient)
{
	RB_REMOVE(recipient_tree, &tracker->recipients, recipient);
	tracker->state_counts[recipient->state]--;
	tracker->recipient_count--;
	free((char *)recipient->node.name);
	free(recipient->absence_reason);
	free(recipient);
}

void confirmation_tracker_clear(struct confirmation_tracker *tracker)
{
	struct recipient *recipient, *next;

	RB_FOREACH_SAFE (recipient, recipient_tree, &tracker->recipients, next)
		remove_recipient(tracker, recipient);
}

static void set_state(struct confirmation_tracker *tracker, struct recipient *recipient,
		      enum recipient_state state)
{
	tracker->state_counts[recipient->state]--;
	tracker->state_counts[state]++;
	recipient->state = state;
}

static bool is_confirming(const struct recipient *recipient)
{
	return recipient->state == RECIPIENT_ABSENT || recipient->state == RECIPIENT_PRESENT;
}

static bool is_in_standby(const struct confirmation_tracker *tracker,
			  const struct recipient *recipient)
{
	return is_confirming(recipient) && recipient->joined_number != 0 &&
	       recipient->joined_number == tracker->standby_number;
}

static bool is_initial_attempt(const struct confirmation_tracker *tracker, uint32_t number)
{
	return tracker->first_started_number == 0 || number <= tracker->first_started_number;
}

static uint64_t get_retained_index(const struct recipient *recipient)
{
	return MAX(recipient->progress.durable_count, recipient->progress.irrevocable_count);
}

static void report_response(struct confirmation_tracker *tracker, struct recipient *recipient,
			    struct response response)
{
	response.subscriber =
		(struct node){ recipient->progress.reported_id, recipient->node.name };
	pipe_send_response(tracker->pipe, &response);
	if (response.kind != RESPONSE_JOIN)
		set_state(tracker, recipient, RECIPIENT_FINISHED);
}

static void fail_recipient(struct confirmation_tracker *tracker, struct recipient *recipient,
			   const char *reason)
{
	report_response(tracker, recipient,
			(struct response){
				.kind = RESPONSE_FAILED, .status = STATUS_NONE, .reason = reason });
}

static void log_loss(const struct confirmation_tracker *tracker, const struct recipient *recipient,
		     const char *reason)
{
	log_notice(tracker->log,
		   "%s: giving up on %s, which has confirmed the first %" PRIu64 " messages: %s",
		   tracker->pipe->info->name, recipient->node.name,
		   recipient->progress.durable_count, reason);
}

static void mark_absent(struct confirmation_tracker *tracker, struct recipient *recipient)
{
	recipient->progress.sent_count = tracker->pipe->dequeued.messages;
	recipient->progress.expiry_ns = compute_deadline(tracker->clock_ns, tracker->timeout_ns);
	set_state(tracker, recipient, RECIPIENT_ABSENT);
}

static void mark_unconfirming(struct confirmation_tracker *tracker, struct recipient *recipient,
			      uint32_t number)
{
	recipient->joined_number = number;
	set_state(tracker, recipient, RECIPIENT_UNCONFIRMING);
}

static void leave_attempt(struct confirmation_tracker *tracker, struct recipient *recipient,
			  uint32_t number, const char *reason)
{
	if (recipient->joined_number == number) {
		recipient->joined_number = 0;
		tracker->has_new_absence = true;
	}
	if (recipient->state != RECIPIENT_PRESENT || recipient->progress.started_number != number)
		return;
	free(recipient->absence_reason);
	recipient->absence_reason = text_copy(reason);
	mark_absent(tracker, recipient);
	tracker->has_new_absence = true;
}

/*
 * Returns an absent subscriber with `name`, or nullptr. If there are several, the new one may have
 * the file of any, so all of them go back to the lowest position.
 */
static struct recipient *select_predecessor(struct confirmation_tracker *tracker, const char *name)
{
	struct recipient *recipient, *predecessor = nullptr;
	uint64_t retained_index = UINT64_MAX;

	RB_FOREACH (recipient, recipient_tree, &tracker->recipients) {
		if (recipient->state != RECIPIENT_ABSENT || strcmp(recipient->node.name, name) != 0)
			continue;
		retained_index = MIN(retained_index, get_retained_index(recipient));
		if (!is_in_standby(tracker, recipient))
			predecessor = recipient;
	}
	if (!predecessor)
		return nullptr;
	RB_FOREACH (recipient, recipient_tree, &tracker->recipients) {
		struct recipient_progress *progress = &recipient->progress;

		if (recipient->state != RECIPIENT_ABSENT || strcmp(recipient->node.name, name) != 0)
			continue;
		if (progress->irrevocable_count <= progress->durable_count)
			progress->durable_count = progress->irrevocable_count =
				MIN(progress->durable_count, retained_index);
	}
	return predecessor;
}

/* Records `node`, so that it is logged once and not for every standby attempt. */
static struct recipient *refuse_subscriber(struct confirmation_tracker *tracker,
					   const struct node *node)
{
	if (tracker->recipient_count >= ATTEMPT_MAX_SUBSCRIBERS)
		return nullptr;
	log_notice(tracker->log,
		   "%s: %s cannot join: the pipe has started, and no absent receiver has that "
		   "--node name",
		   tracker->pipe->info->name, node->name);
	return add_recipient(tracker, node);
}

/* Admits `node`, which has joined the standby attempt, if possible. May return nullptr. */
static struct recipient *admit_subscriber(struct confirmation_tracker *tracker,
					  struct recipient *recipient, const struct node *node)
{
	struct recipient *predecessor = select_predecessor(tracker, node->name);

	if (!predecessor && tracker->first_started_number != 0)
		return recipient ? recipient : refuse_subscriber(tracker, node);
	if (!recipient)
		recipient = add_recipient(tracker, node);
	mark_absent(tracker, recipient);
	if (!predecessor) {
		/* The producer may know this id as that of the subscriber's replacement. */
		recipient->progress.reported_id =
			recipient->has_joined_initial
				? id_derive(&node->id, tracker->standby_number)
				: node->id;
		report_response(tracker, recipient,
				(struct response){ .kind = RESPONSE_JOIN, .status = STATUS_NONE });
		return recipient;
	}
	recipient->progress = predecessor->progress;
	set_state(tracker, predecessor, RECIPIENT_UNUSED);
	if (!predecessor->has_joined_initial)
		remove_recipient(tracker, predecessor);
	return recipient;
}

static void apply_confirmation(struct confirmation_tracker *tracker, struct recipient *recipient,
			       uint32_t number, struct response response)
{
	const struct pipe *pipe = tracker->pipe;
	const struct confirmation *confirmation = &response.confirmation;
	struct recipient_progress *progress = &recipient->progress;
	uint64_t sent_count = pipe->dequeued.messages;
	bool is_current =
		progress->started_number != 0 && confirmation->instance == progress->instance;

	if (number == tracker->standby_number) {
		recipient->joined_number = number;
		recipient->joined_instance = confirmation->instance;
	}
	if (is_current) {
		progress->durable_count =
			MAX(progress->durable_count, MIN(confirmation->durable_count, sent_count));
		progress->irrevocable_count = MAX(progress->irrevocable_count,
						  MIN(confirmation->irrevocable_count, sent_count));
	}
	if (confirmation->state == CONFIRMATION_FAILED &&
	    (is_current || number == tracker->standby_number)) {
		response.kind = RESPONSE_FAILED;
		report_response(tracker, recipient, response);
	} else if (confirmation->state == CONFIRMATION_COMPLETE && pipe->state == PIPE_ENDED &&
		   pipe_is_drained(pipe) && confirmation->durable_count == sent_count) {
		response.kind = RESPONSE_COMPLETE;
		response.byte_count = pipe->dequeued.bytes;
		report_response(tracker, recipient, response);
	} else if (confirmation->state == CONFIRMATION_SETTLED && is_current &&
		   number == progress->started_number) {
		leave_attempt(tracker, recipient, number,
			      response.reason[0] ? response.reason : "a relay closed it");
		progress->sent_count = progress->durable_count;
	}
}

static void handle_confirmation(struct confirmation_tracker *tracker, struct recipient *recipient,
				uint32_t number, const struct response *response)
{
	if (number == tracker->standby_number &&
	    (!recipient || recipient->state == RECIPIENT_UNUSED))
		recipient = admit_subscriber(tracker, recipient, &response->subscriber);
	if (is_initial_attempt(tracker, number)) {
		if (!recipient)
			recipient = add_recipient(tracker, &response->subscriber);
		recipient->has_joined_initial = true;
	}
	if (recipient && is_confirming(recipient))
		apply_confirmation(tracker, recipient, number, *response);
}

/*
 * Waiting for a subscriber whose key is revoked would block the others once the spool is full. The
 * only subscriber blocks nobody, so its messages are retained in case its node gets a new key.
 */
static void handle_revocation(struct confirmation_tracker *tracker, struct recipient *recipient,
			      uint32_t number, const char *reason)
{
	if (tracker->recipient_count - tracker->state_counts[RECIPIENT_UNUSED] == 1) {
		leave_attempt(tracker, recipient, number, reason);
		return;
	}
	log_loss(tracker, recipient, reason);
	fail_recipient(tracker, recipient, reason);
}

void confirmation_tracker_add_response(struct confirmation_tracker *tracker, uint32_t number,
				       const struct response *response)
{
	struct recipient *recipient = RB_FIND(recipient_tree, &tracker->recipients,
					      &(struct recipient){ .node = response->subscriber });
	bool is_result = response->kind == RESPONSE_COMPLETE || response->kind == RESPONSE_FAILED;

	if (response->kind == RESPONSE_FAILED && response->status == STATUS_DENIED &&
	    (!recipient || is_confirming(recipient))) {
		if (recipient)
			handle_revocation(tracker, recipient, number, response->reason);
	} else if (!recipient && is_initial_attempt(tracker, number) &&
		   tracker->recipient_count >= ATTEMPT_MAX_SUBSCRIBERS) {
		pipe_cancel(tracker->pipe, "more than %zu receivers joined under --resume",
			    ATTEMPT_MAX_SUBSCRIBERS);
	} else if (response->kind == RESPONSE_CONFIRM) {
		handle_confirmation(tracker, recipient, number, response);
	} else if (recipient && is_confirming(recipient)) {
		if (response->kind == RESPONSE_FAILED)
			leave_attempt(tracker, recipient, number, response->reason);
		/* Its route now crosses a group, so a later attempt would repeat its messages. */
		if (response->kind == RESPONSE_JOIN && recipient->progress.started_number == 0 &&
		    is_initial_attempt(tracker, number))
			mark_unconfirming(tracker, recipient, number);
	} else if (!recipient && is_initial_attempt(tracker, number) &&
		   (is_result || response->kind == RESPONSE_JOIN)) {
		recipient = add_recipient(tracker, &response->subscriber);
		mark_unconfirming(tracker, recipient, number);
		report_response(tracker, recipient, *response);
	} else if (recipient && recipient->state == RECIPIENT_UNCONFIRMING && is_result &&
		   recipient->joined_number == number) {
		report_response(tracker, recipient, *response);
	}
}

void confirmation_tracker_close_attempt(struct confirmation_tracker *tracker, uint32_t number,
					const char *reason)
{
	struct recipient *recipient;

	RB_FOREACH (recipient, recipient_tree, &tracker->recipients) {
		if (is_confirming(recipient)) {
			leave_attempt(tracker, recipient, number, reason);
		} else if (recipient->state == RECIPIENT_UNCONFIRMING &&
			   recipient->joined_number == number) {
			char *text = text_format("%s; messages are not redelivered to a group, or "
						 "to or through vpipe 0.1.0",
						 reason);

			fail_recipient(tracker, recipient, text);
			free(text);
		}
	}
}

void confirmation_tracker_log_absences(struct confirmation_tracker *tracker)
{
	struct recipient *recipient;

	RB_FOREACH (recipient, recipient_tree, &tracker->recipients) {
		if (recipient->absence_reason && recipient->state == RECIPIENT_ABSENT)
			log_notice(tracker->log,
				   "%s: lost the route to %s (%s); waiting up to %s for it",
				   tracker->pipe->info->name, recipient->node.name,
				   recipient->absence_reason,
				   units_format_duration(tracker->timeout_ns).text);
		free(recipient->absence_reason);
		recipient->absence_reason = nullptr;
	}
}

struct redelivery_needs confirmation_tracker_get_needs(struct confirmation_tracker *tracker)
{
	uint64_t sent_count = tracker->pipe->dequeued.messages;
	struct redelivery_needs needs = { sent_count, sent_count, .expiry_ns = NEVER };
	struct recipient *recipient;

	RB_FOREACH (recipient, recipient_tree, &tracker->recipients) {
		if (!is_confirming(recipient))
			continue;
		needs.retained_index = MIN(needs.retained_index, get_retained_index(recipient));
		if (is_in_standby(tracker, recipient))
			needs.restart_index =
				MIN(needs.restart_index, get_retained_index(recipient));
		if (recipient->state == RECIPIENT_ABSENT) {
			if (recipient->progress.started_number != 0)
				needs.absent_id = recipient->progress.reported_id;
			needs.expiry_ns = MIN(needs.expiry_ns, recipient->progress.expiry_ns);
			needs.has_returned |= is_in_standby(tracker, recipient);
		}
	}
	return needs;
}

/* Handles a sink that does not continue the previous one. Returns false if `recipient` fails. */
static bool restart_recipient(struct confirmation_tracker *tracker, struct recipient *recipient)
{
	const struct recipient_progress *progress = &recipient->progress;

	if (progress->irrevocable_count > progress->durable_count) {
		char *reason = text_format("receiver restarted; %" PRIu64
					   " unconfirmed messages cannot be redelivered (the sink "
					   "was a command, or --whole)",
					   progress->irrevocable_count - progress->durable_count);

		fail_recipient(tracker, recipient, reason);
		free(reason);
		return false;
	}
	if (progress->sent_count > progress->durable_count)
		log_notice(tracker->log,
			   "%s: redelivering %" PRIu64
			   " unconfirmed messages to %s; some may be duplicates",
			   tracker->pipe->info->name,
			   progress->sent_count - progress->durable_count, recipient->node.name);
	return true;
}

struct slice confirmation_tracker_start_attempt(struct confirmation_tracker *tracker,
						uint64_t first_message_index)
{
	struct start_entry *entries =
		memory_allocate_zeroed(tracker->recipient_count + 1, sizeof(*entries));
	struct recipient *recipient;
	size_t entry_count = 0;

	RB_FOREACH (recipient, recipient_tree, &tracker->recipients) {
		struct recipient_progress *progress = &recipient->progress;
		bool was_started = progress->started_number != 0;

		if (recipient->state == RECIPIENT_PRESENT)
			mark_absent(tracker, recipient);
		else if (was_started && is_in_standby(tracker, recipient))
			log_notice(tracker->log, "%s: %s has returned", tracker->pipe->info->name,
				   recipient->node.name);
		if (!is_in_standby(tracker, recipient) ||
		    (progress->instance != recipient->joined_instance &&
		     !restart_recipient(tracker, recipient)))
			continue;
		entries[entry_count++] =
			(struct start_entry){ recipient->node.id, get_retained_index(recipient),
					      was_started };
		progress->instance = recipient->joined_instance;
		progress->started_number = tracker->standby_number;
		set_state(tracker, recipient, RECIPIENT_PRESENT);
	}
	if (tracker->first_started_number == 0)
		tracker->first_started_number = tracker->standby_number;
	struct slice list = start_list_encode(first_message_index, entries, entry_count);

	free(entries);
	return list;
}

void confirmation_tracker_expire(struct confirmation_tracker *tracker)
{
	struct recipient *recipient;

	RB_FOREACH (recipient, recipient_tree, &tracker->recipients) {
		if (recipient->state != RECIPIENT_ABSENT ||
		    recipient->progress.expiry_ns > tracker->clock_ns)
			continue;
		set_state(tracker, recipient, RECIPIENT_EXPIRED);
		log_loss(tracker, recipient, "absent for too long");
	}
}

void confirmation_tracker_fail_pending(struct confirmation_tracker *tracker, const char *reason)
{
	const struct pipe *pipe = tracker->pipe;
	char *expiry_reason = text_format("receiver did not return within %s (--resume)",
					  units_format_duration(tracker->timeout_ns).text);
	struct recipient *recipient;

	RB_FOREACH (recipient, recipient_tree, &tracker->recipients) {
		uint64_t lost_count = pipe->written.messages - recipient->progress.durable_count;

		if (recipient->state == RECIPIENT_UNCONFIRMING)
			fail_recipient(tracker, recipient, reason);
		if (!is_confirming(recipient) && recipient->state != RECIPIENT_EXPIRED)
			continue;
		char *text =
			text_format("%s; %" PRIu64 " unconfirmed messages are lost",
				    is_confirming(recipient) ? reason : expiry_reason, lost_count);

		/* The error of an aborted pipe does not list its subscribers. */
		if (pipe->state == PIPE_ABORTED && lost_count > 0)
			log_error(tracker->log, "%s: %s: %s", pipe->info->name,
				  recipient->node.name, text);
		fail_recipient(tracker, recipient, text);
		free(text);
	}
	free(expiry_reason);
}
