#include "session/durable_receiver.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/units.h"
#include "pipe/attempt.h"
#include "pipe/manifest_table.h"

constexpr size_t MAX_OPEN_PIPES = 1 << 17;
constexpr size_t MAX_CLOSED_PIPES = 1 << 14;
/* A command takes messages continuously, whereas a flush is a batch already. */
constexpr uint64_t IRREVOCABLE_REPORT_INTERVAL_NS = 10 * MILLISECOND;
/* An origin starts an attempt one round trip after a subscriber that it expects has joined. */
constexpr uint64_t START_NOTICE_DELAY_NS = 2 * SECOND;

struct offered_attempt {
	TAILQ_ENTRY(offered_attempt) entry;
	struct pipe *pipe;
	uint32_t number;
	uint64_t join_ns;
	bool has_joined;
	bool is_continuation;
};

/*
 *   IDLE -> OFFERED -> JOINED -> RUNNING -> FINISHED
 *                                   '-> EXPIRING -> IDLE
 *
 * A pipe that is withdrawn or declined before RUNNING returns to IDLE.
 */
enum durable_state : uint8_t {
	DURABLE_IDLE,     /* there is no output */
	DURABLE_OFFERED,  /* the sink has not responded to the output */
	DURABLE_JOINED,   /* no attempt has started */
	DURABLE_RUNNING,  /* also between two attempts */
	DURABLE_EXPIRING, /* the output is aborted, because no attempt came in time */
	DURABLE_FINISHED, /* there is no output, and every attempt gets `confirmation` */
};

struct durable_pipe {
	struct lru_entry lru;
	struct pipe_key key; /* attempt_get_common_key() */
	struct id uuid;
	LIST_ENTRY(durable_pipe) open_entry;
	bool is_open; /* it is in `open_pipes`, and pinned */
	struct durable_receiver *receiver;
	struct task task;
	enum durable_state state;

	TAILQ_HEAD(, offered_attempt) attempts;
	struct offered_attempt *current; /* the one that feeds `output`, or nullptr */
	uint32_t started_number;         /* of the latest attempt that did */
	struct extent repeated;          /* what `current` has yet to skip: messages, then bytes */
	uint64_t timeout_ns;             /* of the wait for another attempt */
	uint64_t deadline_ns;
	bool has_logged_exclusion;
	/* Of an initial attempt, until one starts here; otherwise its `pipe_count` is 0. */
	struct manifest_reference manifest_reference;

	struct pipe *output;
	uint64_t first_index;   /* of the first message in `output` */
	uint64_t partial_bytes; /* of an incomplete message at the end of `output` */

	struct confirmation confirmation;
	uint64_t report_ns;
	enum response_kind result_kind; /* RESPONSE_DECLINE while the sink has no result */
	uint64_t result_bytes;
	int status;
	char *reason; /* of the result, or of the last attempt's abort; or nullptr */
};

static struct engine_context *get_engine(const struct durable_pipe *durable)
{
	return durable->receiver->subscriptions->engine;
}

static void send_response(struct durable_pipe *durable, struct offered_attempt *attempt,
			  enum response_kind kind)
{
	bool has_result = durable->output == nullptr;

	pipe_send_response(
		attempt->pipe,
		&(struct response){ .kind = kind,
				    .subscriber = get_engine(durable)->node,
				    .byte_count = has_result ? durable->result_bytes
							     : durable->output->consumed.bytes,
				    .status = has_result ? durable->status : STATUS_NONE,
				    .reason = has_result ? durable->reason : nullptr,
				    .confirmation = durable->confirmation });
}

static void detach_attempt(struct durable_pipe *durable, struct offered_attempt *attempt)
{
	if (attempt->pipe->state == PIPE_ABORTED && durable->output)
		text_update_if_nonempty(&durable->reason, attempt->pipe->reason);
	if (durable->current == attempt)
		durable->current = nullptr;
	durable->deadline_ns = compute_deadline(task_get_time(&durable->task), durable->timeout_ns);
	pipe_detach_consumer(attempt->pipe);
	TAILQ_REMOVE(&durable->attempts, attempt, entry);
	free(attempt);
}

/* The output. */

/*
 * A continuation has no manifest reference. If it overtakes the START of the initial attempt, the
 * manifest has not accounted for the pipe, and the receiver would not notice the sender's others.
 * Returns whether it has added the reference of that attempt to `info`.
 */
static bool restore_manifest_reference(struct durable_pipe *durable, struct pipe_info *info)
{
	if (attribute_list_get_manifest_reference(&info->attributes,
						  &durable->manifest_reference) ||
	    durable->manifest_reference.pipe_count == 0)
		return false;
	attribute_list_add_manifest_reference(&info->attributes, &durable->manifest_reference);
	return true;
}

static void open_output(struct durable_pipe *durable, struct pipe *attempt)
{
	struct engine_context *engine = get_engine(durable);
	struct port *port = &durable->receiver->subscriptions->port;
	struct pipe_info info = *attempt->info;
	struct id instance = engine_context_generate_uuid(engine);
	struct reader instance_bytes = reader_create(instance.bytes, ID_SIZE);

	info.uuid = durable->uuid;
	attribute_list_relocate(&info.attributes, (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){});
	attribute_list_remove(&info.attributes, ATTRIBUTE_ATTEMPT_REFERENCE);
	bool is_restored = restore_manifest_reference(durable, &info);

	durable->output = pipe_create(&info, &durable->task, &engine->memory);
	durable->output->needs_durability = true;
	durable->state = DURABLE_OFFERED;
	durable->result_kind = RESPONSE_DECLINE;
	durable->first_index = durable->confirmation.durable_count;
	durable->partial_bytes = 0;
	durable->confirmation = (struct confirmation){ .instance = reader_read_u64(&instance_bytes),
						       .durable_count = durable->first_index };
	pipe_move_manifest_entry(attempt, durable->output);
	const char *reason = is_restored ? manifest_table_rebind_pipe(engine->pipe_switch.manifests,
								      durable->output)
					 : nullptr;

	if (reason)
		pipe_reject(durable->output, "%s", reason);
	else
		port->accept(port, durable->output);
}

static void close_output(struct durable_pipe *durable, enum durable_state state)
{
	pipe_detach_producer(durable->output);
	durable->output = nullptr;
	durable->state = state;
}

/* Whether every complete message that the output was given is as safe as the sink can make it. */
static bool is_settled(const struct pipe *output)
{
	if (output->is_withheld)
		return output->queue.size == 0;
	return output->consumed.messages == output->written.messages &&
	       !(output->reports_durability && pipe_has_volatile_messages(output));
}

static struct confirmation get_confirmation(const struct durable_pipe *durable)
{
	const struct pipe *output = durable->output;
	uint64_t irrevocable_count = output->reports_durability ? 0 : output->consumed.messages;

	if (output->is_withheld)
		irrevocable_count = output->dequeued.messages;
	return (struct confirmation){
		.instance = durable->confirmation.instance,
		.durable_count = durable->first_index + output->durable_message_count,
		.irrevocable_count = durable->first_index + irrevocable_count,
	};
}

static void handle_output_close(struct durable_pipe *durable)
{
	bool is_interrupted = durable->receiver->subscriptions->is_closed;

	durable->confirmation = get_confirmation(durable);
	if (durable->result_kind == RESPONSE_COMPLETE)
		durable->confirmation.state = CONFIRMATION_COMPLETE;
	else if (!is_interrupted)
		durable->confirmation.state = CONFIRMATION_FAILED;
	else if (!pipe_has_volatile_messages(durable->output))
		durable->confirmation.state = CONFIRMATION_SETTLED;
	bool has_result = durable->result_kind != RESPONSE_DECLINE;

	/* After a timeout, the sender may still return, and the durable count remains valid. */
	if (durable->state == DURABLE_EXPIRING) {
		close_output(durable, DURABLE_IDLE);
		return;
	}
	close_output(durable, has_result ? DURABLE_FINISHED : DURABLE_IDLE);
	while (!has_result && !TAILQ_EMPTY(&durable->attempts)) {
		send_response(durable, TAILQ_FIRST(&durable->attempts), RESPONSE_DECLINE);
		detach_attempt(durable, TAILQ_FIRST(&durable->attempts));
	}
}

static void process_output_responses(struct durable_pipe *durable)
{
	struct pipe *output = durable->output;

	for (const struct response *response; (response = pipe_peek_response(output));
	     pipe_pop_response(output)) {
		if (response->kind == RESPONSE_JOIN) {
			durable->state = MAX(durable->state, DURABLE_JOINED);
		} else if (response->kind != RESPONSE_ALL_QUERIED) {
			durable->result_kind = response->kind;
			durable->result_bytes = response->byte_count;
			durable->status = response->status;
			free(durable->reason);
			durable->reason = text_copy(response->reason);
		}
	}
	if (output->is_consumer_detached)
		handle_output_close(durable);
}

/* The attempts. */

static void start_output(struct durable_pipe *durable, const struct start_entry *entry)
{
	durable->first_index = MAX(durable->first_index, entry->message_index);
	if (entry->was_started)
		durable->output->history = durable->first_index > 0 ? PIPE_HISTORY_CONFIRMED
								    : PIPE_HISTORY_UNCONFIRMED;
	durable->manifest_reference = (struct manifest_reference){};
	durable->state = DURABLE_RUNNING;
	pipe_start(durable->output);
}

/* Makes the started `attempt` the current one. Returns false if this node takes no part in it. */
static bool switch_to_attempt(struct durable_pipe *durable, struct offered_attempt *attempt)
{
	struct start_list list;
	struct start_entry entry;

	if (!attempt->has_joined || attempt->number <= durable->started_number ||
	    !start_list_decode(&attempt->pipe->start_list, &list))
		return false;
	do {
		if (!start_list_pop_entry(&list, &entry))
			return false;
	} while (!id_is_equal(&entry.subscriber_id, &get_engine(durable)->node.id));
	slice_release(&attempt->pipe->start_list);
	if (durable->state == DURABLE_JOINED)
		start_output(durable, &entry);
	uint64_t next_index = durable->first_index + durable->output->written.messages;

	if (list.first_message_index > next_index)
		pipe_abort(durable->output, "%" PRIu64 " messages were lost in transit",
			   list.first_message_index - next_index);
	if (durable->current)
		detach_attempt(durable, durable->current);
	durable->current = attempt;
	durable->started_number = attempt->number;
	durable->repeated =
		(struct extent){ durable->partial_bytes,
				 next_index - MIN(next_index, list.first_message_index) };
	durable->confirmation = get_confirmation(durable);
	send_response(durable, attempt, RESPONSE_CONFIRM);
	return true;
}

static bool is_withdrawn(const struct pipe *attempt)
{
	return !attempt->is_started &&
	       (attempt->state == PIPE_ABORTED || attempt->is_producer_detached);
}

static bool is_broken(const struct pipe *attempt)
{
	return attempt->state == PIPE_ABORTED && !attempt->is_abort_final;
}

/* A stalled sink, for which a relay has evicted this node, would only block the others again. */
static bool can_join(const struct durable_pipe *durable)
{
	return durable->state == DURABLE_JOINED ||
	       (durable->state == DURABLE_RUNNING &&
		!(durable->current && is_broken(durable->current->pipe)));
}

static void detach_withdrawn_attempts(struct durable_pipe *durable)
{
	struct offered_attempt *attempt, *next;

	TAILQ_FOREACH_SAFE (attempt, &durable->attempts, entry, next) {
		if (!is_withdrawn(attempt->pipe))
			continue;
		if (attempt->pipe->is_abort_final && durable->output && !durable->current)
			pipe_abort(durable->output, "%s", attempt->pipe->reason);
		detach_attempt(durable, attempt);
	}
}

static struct offered_attempt *find_newly_started_attempt(struct durable_pipe *durable)
{
	struct offered_attempt *attempt;

	TAILQ_FOREACH (attempt, &durable->attempts, entry)
		if (attempt != durable->current && attempt->pipe->is_started)
			break;
	return attempt;
}

static void join_attempts(struct durable_pipe *durable)
{
	struct offered_attempt *attempt;

	TAILQ_FOREACH (attempt, &durable->attempts, entry) {
		if (attempt->has_joined)
			continue;
		send_response(durable, attempt, RESPONSE_CONFIRM);
		attempt->has_joined = true;
		attempt->join_ns = task_get_time(&durable->task);
	}
}

/* An origin sends nothing to a subscriber that it does not admit, so only a timeout shows that. */
static void log_exclusion(struct durable_pipe *durable)
{
	const struct offered_attempt *attempt = TAILQ_FIRST(&durable->attempts);

	if (durable->state != DURABLE_JOINED || durable->has_logged_exclusion ||
	    !attempt->is_continuation ||
	    !task_poll_deadline(&durable->task, attempt->join_ns + START_NOTICE_DELAY_NS))
		return;
	durable->has_logged_exclusion = true;
	log_notice(get_engine(durable)->log,
		   "%s: no data from %s: a started pipe is continued only for the --node name of "
		   "an absent receiver (use that name, or restart the sender)",
		   attempt->pipe->info->name, attempt->pipe->info->origin.name);
}

static void send_result_to_attempts(struct durable_pipe *durable)
{
	for (struct offered_attempt *attempt; (attempt = TAILQ_FIRST(&durable->attempts));) {
		send_response(durable, attempt, RESPONSE_CONFIRM);
		send_response(durable, attempt, durable->result_kind);
		detach_attempt(durable, attempt);
	}
}

/* The data. */

static void write_chunk(struct durable_pipe *durable, struct chunk chunk)
{
	durable->partial_bytes =
		chunk_ends_message(&chunk) ? 0 : durable->partial_bytes + chunk.slice.size;
	pipe_write_chunk(durable->output, chunk);
}

/* Discards a chunk that the output has had. Returns false if `input` is empty. */
static bool skip_chunk(struct durable_pipe *durable, struct pipe *input)
{
	struct extent *repeated = &durable->repeated;
	bool is_partial = repeated->messages == 0;
	struct chunk chunk;

	if (!pipe_pop_chunk(input,
			    is_partial ? (struct extent){ repeated->bytes, 1 }
				       : (struct extent){ UINT64_MAX, repeated->messages },
			    &chunk))
		return false;
	if (!is_partial) {
		repeated->messages -= MIN(repeated->messages, chunk.message_count);
	} else if (!chunk_ends_message(&chunk)) {
		repeated->bytes -= chunk.slice.size;
	} else {
		/* A last message without a terminator lacked only its empty last fragment. */
		repeated->bytes = 0;
		write_chunk(durable, (struct chunk){ .message_count = 1, .type = CHUNK_LAST });
	}
	slice_release(&chunk.slice);
	return true;
}

static bool has_repeated_data(const struct durable_pipe *durable)
{
	return durable->repeated.messages > 0 || durable->repeated.bytes > 0;
}

/* Returns false if no chunk can be moved now. */
static bool move_chunk(struct durable_pipe *durable, struct pipe *input)
{
	struct chunk chunk;

	if (durable->output->state != PIPE_OPEN)
		durable->repeated = EXTENT_UNLIMITED;
	if (has_repeated_data(durable))
		return skip_chunk(durable, input);
	if (pipe_get_free_space(durable->output) == 0 ||
	    !pipe_pop_chunk(input, EXTENT_UNLIMITED, &chunk))
		return false;
	write_chunk(durable, chunk);
	return true;
}

static void forward_data(struct durable_pipe *durable)
{
	struct pipe *input = durable->current->pipe, *output = durable->output;

	while (move_chunk(durable, input))
		pipe_mark_consumed(input, input->dequeued);
	if (!pipe_is_drained(input))
		return;
	if (input->state == PIPE_ABORTED)
		pipe_abort(output, "%s", input->reason);
	else if (has_repeated_data(durable))
		pipe_abort(output, "the redelivered pipe is shorter than what was received before");
	else
		pipe_end(output, input->status);
	if (input->is_producer_detached)
		detach_attempt(durable, durable->current);
}

static void report_progress(struct durable_pipe *durable)
{
	struct confirmation confirmation = get_confirmation(durable);

	if (confirmation.durable_count == durable->confirmation.durable_count &&
	    (confirmation.irrevocable_count == durable->confirmation.irrevocable_count ||
	     !task_poll_deadline(&durable->task,
				 durable->report_ns + IRREVOCABLE_REPORT_INTERVAL_NS)))
		return;
	durable->confirmation = confirmation;
	durable->report_ns = task_get_time(&durable->task);
	send_response(durable, durable->current, RESPONSE_CONFIRM);
}

/*
 * A relay that is stopping waits for this last confirmation. So no message is repeated, even if
 * this node is restarted before the next attempt.
 */
static void leave_broken_attempt(struct durable_pipe *durable)
{
	durable->confirmation = get_confirmation(durable);
	durable->confirmation.state = CONFIRMATION_SETTLED;
	send_response(durable, durable->current, RESPONSE_CONFIRM);
	durable->confirmation.state = CONFIRMATION_RUNNING;
	detach_attempt(durable, durable->current);
}

static void wait_for_attempt(struct durable_pipe *durable)
{
	const char *reason = durable->reason ? durable->reason : "the sender withdrew the pipe";

	if (durable->state < DURABLE_RUNNING) {
		pipe_abort(durable->output, "%s", reason);
		close_output(durable, DURABLE_IDLE);
	} else if (get_engine(durable)->pipe_switch.close_reason) {
		pipe_abort(durable->output, "%s", reason);
	} else if (durable->output->state == PIPE_OPEN &&
		   task_poll_deadline(&durable->task, durable->deadline_ns)) {
		pipe_abort(durable->output, "%s; the sender did not continue the pipe within %s",
			   reason, units_format_duration(durable->timeout_ns).text);
		durable->state = DURABLE_EXPIRING;
	}
}

static void process_attempts(struct durable_pipe *durable)
{
	for (struct offered_attempt *attempt; (attempt = find_newly_started_attempt(durable));)
		if (!switch_to_attempt(durable, attempt))
			detach_attempt(durable, attempt);
	if (durable->current && !is_broken(durable->current->pipe))
		forward_data(durable);
	else if (durable->current && is_settled(durable->output))
		leave_broken_attempt(durable);
	if (durable->current)
		report_progress(durable);
	if (can_join(durable))
		join_attempts(durable);
	if (TAILQ_EMPTY(&durable->attempts))
		wait_for_attempt(durable);
	else
		log_exclusion(durable);
}

static void mark_closed(struct durable_pipe *durable)
{
	if (!durable->is_open)
		return;
	LIST_REMOVE(durable, open_entry);
	durable->is_open = false;
	durable->receiver->open_count--;
	task_cancel(&durable->task);
}

static void run_durable_pipe_task(struct task *task)
{
	struct durable_pipe *durable = CONTAINER_OF(task, struct durable_pipe, task);

	if (durable->output)
		process_output_responses(durable);
	detach_withdrawn_attempts(durable);
	if (durable->output)
		process_attempts(durable);
	else if (durable->state == DURABLE_FINISHED)
		send_result_to_attempts(durable);
	else if (!TAILQ_EMPTY(&durable->attempts))
		open_output(durable, TAILQ_FIRST(&durable->attempts)->pipe);
	if (durable->output)
		return;
	mark_closed(durable);
	if (durable->state == DURABLE_IDLE && durable->started_number == 0 &&
	    !durable->has_logged_exclusion && durable->manifest_reference.pipe_count <= 1)
		lru_map_evict(&durable->lru);
	else
		lru_map_touch(&durable->lru);
}

static void destroy_durable_pipe(void *item)
{
	struct durable_pipe *durable = item;

	while (!TAILQ_EMPTY(&durable->attempts))
		detach_attempt(durable, TAILQ_FIRST(&durable->attempts));
	if (durable->output)
		pipe_detach_producer(durable->output);
	mark_closed(durable);
	free(durable->reason);
	free(durable);
}

static struct durable_pipe *open_durable_pipe(struct durable_receiver *receiver,
					      const struct pipe_key *key)
{
	struct durable_pipe *durable = lru_map_find(&receiver->pipes, key);

	if (!durable) {
		durable = NEW(struct durable_pipe);
		*durable = (struct durable_pipe){ .key = *key,
						  .receiver = receiver,
						  .status = STATUS_NONE };
		TAILQ_INIT(&durable->attempts);
		task_init(&durable->task, get_engine(durable)->scheduler, run_durable_pipe_task);
		lru_map_insert(&receiver->pipes, &durable->lru);
	}
	if (!durable->is_open) {
		durable->is_open = true;
		lru_map_pin(&durable->lru);
		LIST_INSERT_HEAD(&receiver->open_pipes, durable, open_entry);
		receiver->open_count++;
	}
	return durable;
}

static bool is_same_pipe(const struct pipe_info *a, const struct pipe_info *b)
{
	return a->kind == b->kind && strcmp(a->name, b->name) == 0 &&
	       strcmp(a->origin.name, b->origin.name) == 0;
}

/* Returns why an attempt with `info` cannot belong to the pipe `key`, or nullptr. */
static const char *check_attempt(const struct durable_receiver *receiver,
				 const struct pipe_key *key, const struct pipe_info *info)
{
	const struct durable_pipe *durable = lru_map_find(&receiver->pipes, key);

	if (!durable || !durable->is_open)
		return receiver->open_count < MAX_OPEN_PIPES
			       ? nullptr
			       : "too many pipes are waiting for redelivery";
	const struct offered_attempt *first = TAILQ_FIRST(&durable->attempts);

	return is_same_pipe(first ? first->pipe->info : durable->output->info, info)
		       ? nullptr
		       : "the attempt differs from its pipe in kind, name or origin";
}

/* After a change of route, an attempt can arrive again through a group, as an ordinary pipe. */
static bool try_decline_copy(const struct durable_receiver *receiver, const struct pipe_key *key,
			     struct pipe *pipe)
{
	const struct durable_pipe *durable = lru_map_find(&receiver->pipes, key);

	if (!durable || durable->started_number == 0)
		return false;
	pipe_decline(pipe, "duplicate pipe UUID");
	return true;
}

static bool intercept_pipe(struct pipe_interceptor *interceptor, struct port *egress,
			   struct pipe *pipe)
{
	struct durable_receiver *receiver =
		CONTAINER_OF(interceptor, struct durable_receiver, interceptor);
	struct attempt_reference reference;

	if (egress != &receiver->subscriptions->port || !attempt_is_applicable(pipe->info))
		return false;
	struct pipe_key key = attempt_get_common_key(pipe->info);

	if (!attempt_get_reference(pipe->info, &reference))
		return try_decline_copy(receiver, &key, pipe);
	const char *reason = check_attempt(receiver, &key, pipe->info);

	if (reason) {
		pipe_reject(pipe, "%s", reason);
		return true;
	}
	struct durable_pipe *durable = open_durable_pipe(receiver, &key);
	struct offered_attempt *attempt = NEW(struct offered_attempt);

	*attempt = (struct offered_attempt){ .pipe = pipe,
					     .number = reference.number,
					     .is_continuation = reference.is_continuation };
	durable->uuid = reference.pipe_uuid;
	durable->timeout_ns = reference.timeout_ns;
	TAILQ_INSERT_TAIL(&durable->attempts, attempt, entry);
	pipe_attach_consumer(pipe, &durable->task);
	return true;
}

void durable_receiver_init(struct durable_receiver *receiver,
			   struct subscription_set *subscriptions)
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct durable_pipe, key),
						  .destroy_item = destroy_durable_pipe,
						  .max_count = MAX_CLOSED_PIPES };

	*receiver = (struct durable_receiver){ .interceptor = { intercept_pipe },
					       .subscriptions = subscriptions };
	lru_map_init(&receiver->pipes, &type);
	subscriptions->engine->pipe_switch.interceptor = &receiver->interceptor;
}

void durable_receiver_close(struct durable_receiver *receiver)
{
	struct durable_pipe *durable;

	LIST_FOREACH (durable, &receiver->open_pipes, open_entry)
		task_wake(&durable->task);
}

void durable_receiver_clear(struct durable_receiver *receiver)
{
	lru_map_clear(&receiver->pipes);
}
