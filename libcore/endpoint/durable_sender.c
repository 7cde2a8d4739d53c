#include "endpoint/durable_sender.h"

#include <limits.h>

#include "base/memory.h"
#include "base/units.h"
#include "endpoint/message_store.h"
#include "session/confirmation_tracker.h"

/* Bounds the rate of attempts on a route that fails at once. */
constexpr uint64_t MIN_ATTEMPT_INTERVAL_NS = 50 * MILLISECOND;
/*
 * A relay declines an attempt that it has had before, perhaps over a link that is now dead. So a
 * standby attempt is replaced this long after its join phase has been answered.
 */
constexpr uint64_t STANDBY_LIFETIME_NS = 10 * SECOND;

static const char REPLACED_REASON[] = "the sender started another attempt";

struct attempt {
	TAILQ_ENTRY(attempt) entry;
	struct pipe *pipe;
	uint32_t number;
};

struct retained_pipe {
	LIST_ENTRY(retained_pipe) entry;
	struct durable_sender *sender;
	struct task task;
	struct pipe *input;
	struct message_store store;
	struct confirmation_tracker tracker;

	/* Oldest first. A replaced one remains until it closes, for its last confirmations. */
	TAILQ_HEAD(, attempt) attempts;
	struct attempt *standby; /* each of these three may be nullptr */
	struct attempt *active;
	struct attempt *initial; /* was replaced, but still serves unconfirming subscribers */
	uint32_t last_number;
	uint64_t next_attempt_ns;
	uint64_t answered_ns; /* when all present had responded to `standby`, or NEVER */
	uint64_t clock_update_ns;
	char *route_error; /* the first since a relay last answered, or nullptr */
	bool is_denied;    /* `route_error` is final */
};

static void open_standby(struct retained_pipe *retained)
{
	struct engine_context *engine = retained->sender->engine;
	struct attempt *attempt = retained->standby = NEW(struct attempt);
	struct pipe_info info = *retained->input->info;
	struct attempt_reference reference = {
		.pipe_uuid = info.uuid,
		.number = ++retained->last_number,
		.timeout_ns = retained->tracker.timeout_ns,
		.is_continuation = retained->tracker.first_started_number != 0,
	};

	info.uuid = attempt_derive_uuid(&info.uuid, reference.number);
	attribute_list_relocate(&info.attributes, (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){});
	/* The manifest has accounted for the pipe, and may no longer exist. */
	if (reference.is_continuation) {
		attribute_list_remove(&info.attributes, ATTRIBUTE_MANIFEST_REFERENCE);
		info.has_more_pipes = false;
	}
	attribute_list_add_attempt_reference(&info.attributes, &reference);
	attempt->pipe = pipe_create(&info, &retained->task, &engine->memory);
	attempt->number = retained->tracker.standby_number = reference.number;
	retained->tracker.has_new_absence = false;
	retained->next_attempt_ns = task_get_time(&retained->task) + MIN_ATTEMPT_INTERVAL_NS;
	TAILQ_INSERT_TAIL(&retained->attempts, attempt, entry);
	switch_offer_pipe(&retained->sender->port, attempt->pipe);
}

/* Ends whatever role `attempt` has. */
static void retire_attempt(struct retained_pipe *retained, struct attempt *attempt)
{
	if (attempt == retained->standby) {
		retained->standby = nullptr;
		retained->tracker.standby_number = 0;
		retained->answered_ns = NEVER;
	} else if (attempt == retained->active) {
		retained->active = nullptr;
		message_store_cancel_replay(&retained->store);
	} else if (attempt == retained->initial) {
		retained->initial = nullptr;
	}
}

static void destroy_attempt(struct retained_pipe *retained, struct attempt *attempt,
			    const char *reason)
{
	retire_attempt(retained, attempt);
	pipe_abort(attempt->pipe, "%s", reason);
	pipe_detach_producer(attempt->pipe);
	TAILQ_REMOVE(&retained->attempts, attempt, entry);
	free(attempt);
}

static void abort_as_final(struct pipe *pipe, const char *reason)
{
	pipe->is_abort_final |= pipe->state == PIPE_OPEN;
	pipe_abort(pipe, "%s", reason);
}

/* Subscribers that have no result fail with `reason`. */
static void destroy_retained_pipe(struct retained_pipe *retained, const char *reason)
{
	struct attempt *attempt, *next;

	confirmation_tracker_fail_pending(&retained->tracker, reason);
	TAILQ_FOREACH_SAFE (attempt, &retained->attempts, entry, next) {
		abort_as_final(attempt->pipe, reason);
		destroy_attempt(retained, attempt, reason);
	}
	if (retained->tracker.state_counts[RECIPIENT_FINISHED] == 0)
		pipe_reject(retained->input, "%s", reason);
	else
		pipe_detach_consumer(retained->input);
	confirmation_tracker_clear(&retained->tracker);
	message_store_clear(&retained->store);
	LIST_REMOVE(retained, entry);
	task_cancel(&retained->task);
	free(retained->route_error);
	free(retained);
}

/* Responses. */

static void handle_route_response(struct retained_pipe *retained, struct attempt *attempt,
				  const struct response *response)
{
	if (retained->is_denied)
		return;
	retained->is_denied =
		response->kind == RESPONSE_FAILED && response->status == STATUS_DENIED;
	if (response->kind == RESPONSE_FAILED && (!retained->route_error || retained->is_denied)) {
		free(retained->route_error);
		retained->route_error = text_copy(response->reason);
	}
	if (response->kind != RESPONSE_ALL_QUERIED || attempt != retained->standby ||
	    retained->answered_ns != NEVER)
		return;
	retained->answered_ns = task_get_time(&retained->task);
	free(retained->route_error);
	retained->route_error = nullptr;
	if (!retained->input->is_started)
		pipe_send_response(retained->input, response);
}

static const char *get_route_error(const struct retained_pipe *retained)
{
	return retained->route_error ? retained->route_error : "a relay closed the pipe";
}

static void process_responses(struct retained_pipe *retained)
{
	struct attempt *attempt, *next;

	TAILQ_FOREACH_SAFE (attempt, &retained->attempts, entry, next) {
		for (const struct response *response;
		     (response = pipe_peek_response(attempt->pipe));
		     pipe_pop_response(attempt->pipe)) {
			if (id_is_nil(&response->subscriber.id))
				handle_route_response(retained, attempt, response);
			else
				confirmation_tracker_add_response(&retained->tracker,
								  attempt->number, response);
		}
		if (!attempt->pipe->is_consumer_detached)
			continue;
		confirmation_tracker_close_attempt(&retained->tracker, attempt->number,
						   get_route_error(retained));
		destroy_attempt(retained, attempt, REPLACED_REASON);
	}
}

/* The choice of attempts. */

static bool has_recipients(const struct retained_pipe *retained, enum recipient_state state)
{
	return retained->tracker.state_counts[state] > 0;
}

/* An absence counts only while a relay answers: --resume itself bounds an outage of the link. */
static void advance_clock(struct retained_pipe *retained)
{
	uint64_t now_ns = task_get_time(&retained->task);

	if (retained->answered_ns != NEVER)
		retained->tracker.clock_ns += now_ns - retained->clock_update_ns;
	retained->clock_update_ns = now_ns;
}

static void replace_active(struct retained_pipe *retained)
{
	struct attempt *active = retained->active;

	retire_attempt(retained, active);
	if (active->number == retained->tracker.first_started_number &&
	    has_recipients(retained, RECIPIENT_UNCONFIRMING))
		retained->initial = active;
	else
		pipe_abort(active->pipe, "%s", REPLACED_REASON);
}

static void start_standby(struct retained_pipe *retained, uint64_t restart_index)
{
	struct attempt *attempt = retained->standby;

	if (retained->active)
		replace_active(retained);
	attempt->pipe->start_list = confirmation_tracker_start_attempt(
		&retained->tracker, message_store_start_replay(&retained->store, restart_index));
	pipe_start(attempt->pipe);
	retire_attempt(retained, attempt);
	retained->active = attempt;
	manifest_table_release_pipe(retained->input);
}

/* Whether the standby attempt may have missed a subscriber that a new one would reach. */
static bool poll_standby_expiry(struct retained_pipe *retained)
{
	/* An unconfirming subscriber could not be told from another one in a new attempt. */
	if (retained->tracker.first_started_number == 0 &&
	    has_recipients(retained, RECIPIENT_UNCONFIRMING))
		return false;
	return retained->answered_ns != NEVER &&
	       (retained->tracker.has_new_absence ||
		task_poll_deadline(&retained->task, retained->answered_ns + STANDBY_LIFETIME_NS));
}

static void update_attempts(struct retained_pipe *retained)
{
	struct confirmation_tracker *tracker = &retained->tracker;
	struct redelivery_needs needs = confirmation_tracker_get_needs(tracker);
	bool is_initial = tracker->first_started_number == 0;

	if (retained->answered_ns != NEVER && retained->input->is_started &&
	    (needs.has_returned ||
	     (is_initial && has_recipients(retained, RECIPIENT_UNCONFIRMING))))
		start_standby(retained, needs.restart_index);
	else if (needs.expiry_ns <= tracker->clock_ns)
		confirmation_tracker_expire(tracker);
	else if (retained->answered_ns != NEVER)
		task_wake_at(&retained->task,
			     compute_deadline(task_get_time(&retained->task),
					      needs.expiry_ns - tracker->clock_ns));
	bool needs_standby =
		tracker->first_started_number == 0 || has_recipients(retained, RECIPIENT_ABSENT);

	if (retained->standby && (!needs_standby || poll_standby_expiry(retained)))
		destroy_attempt(retained, retained->standby, REPLACED_REASON);
	if (!retained->standby && needs_standby &&
	    task_poll_deadline(&retained->task, retained->next_attempt_ns))
		open_standby(retained);
	if (retained->active && !has_recipients(retained, RECIPIENT_PRESENT))
		replace_active(retained);
}

/* The data. */

static bool has_free_space(const struct attempt *attempt)
{
	return !attempt || pipe_get_free_space(attempt->pipe) > 0;
}

static void write_chunk(struct attempt *attempt, const struct chunk *chunk)
{
	if (attempt)
		pipe_write_chunk(attempt->pipe, chunk_share(chunk));
}

static void forward_end_state(const struct pipe *input, struct attempt *attempt)
{
	if (attempt && input->state == PIPE_ENDED)
		pipe_end(attempt->pipe, input->status);
	else if (attempt)
		abort_as_final(attempt->pipe, input->reason);
}

/*
 * A flush is worth waiting for. The spool is for an absent subscriber, and for a message that
 * cannot be confirmed because it is incomplete.
 */
static bool poll_store_space(struct retained_pipe *retained, bool is_all_confirmed)
{
	enum store_space space = message_store_poll_space(
		&retained->store, is_all_confirmed || has_recipients(retained, RECIPIENT_ABSENT));

	if (space == STORE_FULL && is_all_confirmed)
		pipe_cancel(retained->input, "a message does not fit the spool of %s (--spool)",
			    units_format_size(spool_get_disk_limit(retained->store.spool)).text);
	return space == STORE_AVAILABLE;
}

static void forward_data(struct retained_pipe *retained)
{
	struct pipe *input = retained->input;
	struct attempt *active = retained->active, *initial = retained->initial;
	bool should_retain = has_recipients(retained, RECIPIENT_PRESENT) ||
			     has_recipients(retained, RECIPIENT_ABSENT);
	uint64_t retained_index = confirmation_tracker_get_needs(&retained->tracker).retained_index;
	struct chunk chunk;

	if (active && !message_store_poll_replay(&retained->store, active->pipe)) {
		message_store_release(&retained->store, retained_index);
		return;
	}
	message_store_release(&retained->store, retained_index);
	if (!active && !initial)
		return;
	/* An aborted pipe has little left, and must not wait for space. */
	while (chunk_queue_peek(&input->queue) &&
	       (input->state == PIPE_ABORTED ||
		(has_free_space(active) && has_free_space(initial) &&
		 (!should_retain ||
		  poll_store_space(retained, retained_index == input->dequeued.messages)))) &&
	       pipe_pop_chunk(input, EXTENT_UNLIMITED, &chunk)) {
		if (should_retain)
			message_store_push(&retained->store, &chunk);
		write_chunk(active, &chunk);
		write_chunk(initial, &chunk);
		slice_release(&chunk.slice);
	}
	pipe_mark_consumed(input, input->dequeued);
	if (pipe_is_drained(input)) {
		forward_end_state(input, active);
		forward_end_state(input, initial);
	}
}

/* Returns the reason to end the pipe now, or nullptr. It concerns subscribers without a result. */
static const char *get_end_reason(const struct retained_pipe *retained)
{
	const struct pipe *input = retained->input;
	const struct error *spool_error = message_store_get_error(&retained->store);
	const char *close_reason = retained->sender->engine->pipe_switch.close_reason;

	if (spool_error)
		return spool_error->message;
	if (retained->is_denied)
		return retained->route_error;
	if (input->state == PIPE_ABORTED && (!input->is_started || input->is_producer_detached))
		return input->reason;
	if (input->is_producer_detached)
		return "sender closed the pipe before its result";
	if (close_reason)
		return retained->route_error ? retained->route_error : close_reason;
	if (has_recipients(retained, RECIPIENT_PRESENT) ||
	    has_recipients(retained, RECIPIENT_UNCONFIRMING))
		return nullptr;
	if (input->is_interrupted)
		return SENDER_INTERRUPTED;
	return has_recipients(retained, RECIPIENT_ABSENT) || !input->is_started
		       ? nullptr
		       : "no receiver remains";
}

/* Tells the producer what the pipe waits for. */
static void update_wait_status(struct retained_pipe *retained)
{
	struct pipe *input = retained->input;
	const struct attempt *active = retained->active;

	input->limiting_subscriber = confirmation_tracker_get_needs(&retained->tracker).absent_id;
	input->is_subscriber_silent = !id_is_nil(&input->limiting_subscriber);
	pipe_set_blocked(input, input->is_started && input->queue.size > 0 &&
					(has_free_space(active) || active->pipe->is_blocked));
}

/* A link that will not resume detaches its port at once; the switch is closed a little later. */
static bool has_relay_port(const struct pipe_switch *pipe_switch)
{
	const struct port *port;

	TAILQ_FOREACH (port, &pipe_switch->ports, entry)
		if (port->relay_resume_timeout_ns > 0)
			return true;
	return false;
}

static void run_retained_pipe_task(struct task *task)
{
	struct retained_pipe *retained = CONTAINER_OF(task, struct retained_pipe, task);

	advance_clock(retained);
	process_responses(retained);
	if (!get_end_reason(retained)) {
		if (has_relay_port(&retained->sender->engine->pipe_switch))
			confirmation_tracker_log_absences(&retained->tracker);
		update_attempts(retained);
		forward_data(retained);
	}
	const char *reason = get_end_reason(retained);

	if (reason)
		destroy_retained_pipe(retained, reason);
	else
		update_wait_status(retained);
}

static bool intercept_pipe(struct pipe_interceptor *interceptor, struct port *egress,
			   struct pipe *pipe)
{
	struct durable_sender *sender =
		CONTAINER_OF(interceptor, struct durable_sender, interceptor);
	struct engine_context *engine = sender->engine;
	uint64_t resume_ns = egress->relay_resume_timeout_ns;
	struct attempt_reference reference;

	if (resume_ns == 0 || !attempt_is_applicable(pipe->info) ||
	    attempt_get_reference(pipe->info, &reference))
		return false;
	struct retained_pipe *retained = NEW(struct retained_pipe);

	*retained = (struct retained_pipe){
		.sender = sender,
		.input = pipe,
		.store = { sender->spool, &engine->memory, &retained->task,
			   .kind = pipe->info->kind },
		.tracker = { pipe, engine->log,
			     .timeout_ns =
				     resume_ns == NEVER ? DEFAULT_ABSENCE_TIMEOUT_NS : resume_ns },
		.answered_ns = NEVER,
	};
	message_store_init(&retained->store);
	TAILQ_INIT(&retained->attempts);
	task_init(&retained->task, engine->scheduler, run_retained_pipe_task);
	LIST_INSERT_HEAD(&sender->pipes, retained, entry);
	pipe->min_join_timeout_ns = retained->tracker.timeout_ns;
	pipe_attach_consumer(pipe, &retained->task);
	pipe_set_capacity(pipe, MAX(engine->limits.read_size, PIPE_CHUNK_SIZE));
	return true;
}

void durable_sender_init(struct durable_sender *sender, struct engine_context *engine,
			 struct spool *spool)
{
	*sender = (struct durable_sender){ { intercept_pipe }, engine, .spool = spool };
	switch_attach_port(&engine->pipe_switch, &sender->port);
	engine->pipe_switch.interceptor = &sender->interceptor;
}

void durable_sender_clear(struct durable_sender *sender)
{
	struct retained_pipe *retained, *next;

	LIST_FOREACH_SAFE (retained, &sender->pipes, entry, next)
		destroy_retained_pipe(retained, "program is exiting");
	switch_detach_port(&sender->port);
}
