#include "pipe/tee.h"

#include "base/memory.h"
#include "base/tree.h"
#include "pipe/attempt.h"
#include "pipe/source_prefixes.h"

constexpr size_t MAX_BRANCH_SUBSCRIBERS = 1 << 16;
constexpr uint64_t KEEPALIVES_PER_STALL_TIMEOUT = 3;
/* A group gets a longer stall timeout, so that it evicts its own receivers first. */
constexpr uint64_t GROUP_TIMEOUT_FACTOR = 2;
constexpr size_t MIN_MERGING_BRANCHES = 4;
constexpr size_t MIN_BULK_BYTES = 16 * KIB; /* a smaller chunk may be interactive */
constexpr uint64_t MERGE_DELAY_NS = 4 * MILLISECOND;

struct branch_subscriber {
	RB_ENTRY(branch_subscriber) tree_entry;
	struct node node;   /* owns the name */
	bool sends_reports; /* it joined with RESPONSE_CONFIRM or RESPONSE_KEPT */
};

static int compare_subscribers(const struct branch_subscriber *a, const struct branch_subscriber *b)
{
	return id_compare(&a->node.id, &b->node.id);
}

TREE_GENERATE(subscriber_tree, branch_subscriber, tree_entry, compare_subscribers)

static struct branch_subscriber *find_subscriber(struct tee_branch *branch, const struct node *node)
{
	return RB_FIND(subscriber_tree, &branch->subscribers,
		       &(struct branch_subscriber){ .node = *node });
}

/* Returns false if `branch` has no space for another subscriber. */
static bool add_subscriber(struct tee_branch *branch, const struct node *node, bool sends_reports)
{
	if (find_subscriber(branch, node))
		return true;
	if (branch->subscriber_count == MAX_BRANCH_SUBSCRIBERS)
		return false;
	struct branch_subscriber *subscriber = NEW(struct branch_subscriber);

	subscriber->node = (struct node){ node->id, text_copy(node->name) };
	RB_INSERT(subscriber_tree, &branch->subscribers, subscriber);
	branch->subscriber_count++;
	subscriber->sends_reports = sends_reports;
	branch->reporting_count += sends_reports;
	return true;
}

void tee_init(struct tee *tee, const struct tee_config *config, struct task *task,
	      struct pipe *input, const struct id *destination_id)
{
	struct attempt_reference reference = {};

	*tee = (struct tee){ .config = config,
			     .task = task,
			     .input = input,
			     .destination_id = *destination_id,
			     .start_ns = task_get_time(task) };
	tee->is_attempt = attempt_get_reference(input->info, &reference);
	tee->is_continuation = reference.is_continuation;
	tee->merge_start_ns = NEVER;
	TAILQ_INIT(&tee->branches);
	pipe_attach_consumer(input, task);
}

/* Whether the sender needs joins and results. If not, every branch counts as joined. */
static bool should_track_subscribers(const struct tee *tee)
{
	return pipe_info_is_acknowledged(tee->input->info) || tee->input->info->is_duplex;
}

bool tee_is_open(const struct tee *tee)
{
	if (tee->input->info->is_duplex && tee->join_count > 0)
		return false;
	return tee->state == TEE_JOINING ||
	       (tee->state == TEE_FORWARDING && pipe_info_is_live(tee->input->info));
}

struct pipe *tee_add_branch(struct tee *tee, uint64_t route_id, enum branch_kind kind)
{
	struct tee_branch *branch = NEW(struct tee_branch);
	struct pipe_info info = *tee->input->info;
	struct budget *budget = tee->config->budget;
	uint8_t attributes[ATTRIBUTE_LIST_MAX_SIZE];

	branch->route_id = route_id;
	branch->kind = kind;
	branch->stall_start_ns = NEVER;
	info.destination_id = tee->destination_id;
	/* A group carries no progress reports, so its receivers get an ordinary pipe. */
	if (kind == BRANCH_GROUP) {
		attribute_list_relocate(&info.attributes, attributes);
		attribute_list_remove(&info.attributes, ATTRIBUTE_ATTEMPT_REFERENCE);
		attribute_list_remove(&info.attributes, ATTRIBUTE_SEEKABLE);
	}
	branch->pipe = id_is_equal(&info.destination_id, &tee->input->info->destination_id) &&
				       info.attributes.size == tee->input->info->attributes.size
			       ? pipe_create_from_template(tee->input, tee->task, budget)
			       : pipe_create(&info, tee->task, budget);
	if (kind != BRANCH_SUBSCRIBER && pipe_is_rewindable(tee->input))
		pipe_enable_relayed_rewind(branch->pipe);
	branch->pipe->passes.is_resumable = pipe_info_is_resumable(tee->input->info);
	if (info.is_duplex) {
		branch->reverse = pipe_create_reverse(branch->pipe);
		pipe_attach_consumer(branch->reverse, tee->task);
	}
	branch->is_all_queried = !should_track_subscribers(tee);
	branch->state = should_track_subscribers(tee) ? BRANCH_OFFERED : BRANCH_JOINED;
	TAILQ_INSERT_TAIL(&tee->branches, branch, entry);
	task_wake(tee->task);
	return branch->pipe;
}

static void remove_subscriber(struct tee_branch *branch, const struct node *node)
{
	struct branch_subscriber *subscriber = find_subscriber(branch, node);

	if (!subscriber)
		return;
	RB_REMOVE(subscriber_tree, &branch->subscribers, subscriber);
	branch->subscriber_count--;
	branch->reporting_count -= subscriber->sends_reports;
	free((char *)subscriber->node.name);
	free(subscriber);
}

static void forward_result(struct tee *tee, struct tee_branch *branch,
			   const struct response *result)
{
	struct tee_observer *observer = tee->config->observer;

	/* The failure of a standby attempt is expected: the origin replaces it. */
	if (observer && (tee->input->is_started || !tee->is_attempt))
		observer->handle_result(observer, tee, result);
	pipe_send_response(tee->input, result);
	remove_subscriber(branch, &result->subscriber);
}

/* Aborts and frees `branch`. Its subscribers fail with `reason`. */
static void abort_branch(struct tee *tee, struct tee_branch *branch, const char *reason)
{
	struct branch_subscriber *subscriber, *next;
	struct response failure = { .kind = RESPONSE_FAILED,
				    .byte_count = branch->pipe->consumed.bytes,
				    .status = STATUS_NONE,
				    .reason = reason };

	RB_FOREACH_SAFE (subscriber, subscriber_tree, &branch->subscribers, next) {
		failure.subscriber = subscriber->node;
		forward_result(tee, branch, &failure);
	}
	pipe_abort(branch->pipe, "%s", reason);
	pipe_detach_producer(branch->pipe);
	if (branch->reverse)
		pipe_detach_consumer(branch->reverse);
	TAILQ_REMOVE(&tee->branches, branch, entry);
	free(branch);
}

static void send_response(struct tee *tee, enum response_kind kind)
{
	pipe_send_response(tee->input, &(struct response){ .kind = kind,
							   .byte_count = tee->input->dequeued.bytes,
							   .status = STATUS_NONE });
}

/*
 * Every relay upstream of a stalled receiver sees the stall. The nearest one that can evict the
 * receiver repeats RESPONSE_ALL_QUERIED, so that a relay further upstream does not evict a whole
 * site.
 */
static void send_stall_keepalive(struct tee *tee)
{
	tee->last_keepalive_ns = task_get_time(tee->task);
	send_response(tee, RESPONSE_ALL_QUERIED);
}

/* Returns the reason to abort `branch`, or nullptr. */
static const char *handle_response(struct tee *tee, struct tee_branch *branch,
				   const struct response *response)
{
	branch->is_all_queried |=
		branch->kind == BRANCH_SUBSCRIBER || response->kind == RESPONSE_ALL_QUERIED;
	if (response->kind == RESPONSE_ALL_QUERIED && branch->stall_start_ns != NEVER) {
		branch->stall_start_ns = task_get_time(tee->task);
		send_stall_keepalive(tee);
	}
	if (id_is_nil(&response->subscriber.id))
		return response->kind == RESPONSE_FAILED ? response->reason : nullptr;
	if (!should_track_subscribers(tee))
		return nullptr;
	bool is_kept_report =
		response->kind == RESPONSE_KEPT && pipe_info_is_seekable(branch->pipe->info);
	bool is_progress_report =
		is_kept_report || (response->kind == RESPONSE_CONFIRM && tee->is_attempt);

	tee->has_kept_reports |= is_kept_report;
	if (response->kind == RESPONSE_JOIN || is_progress_report) {
		if (tee->input->info->is_duplex && tee->join_count > 0)
			return branch->state == BRANCH_OFFERED
				       ? "another subscriber accepted the connection"
				       : nullptr;
		if (!add_subscriber(branch, &response->subscriber, is_progress_report))
			return "too many receivers joined through one link or group";
		branch->state = MAX(branch->state, BRANCH_JOINED);
		tee->join_count++;
		pipe_send_response(tee->input, response);
	} else if (response->kind == RESPONSE_COMPLETE || response->kind == RESPONSE_FAILED) {
		forward_result(tee, branch, response);
	} else if (response_is_from_group_sender(response)) {
		pipe_send_response(tee->input, response);
		if (response->kind == RESPONSE_REPLACED)
			remove_subscriber(branch, &response->subscriber);
	}
	return nullptr;
}

static bool leads_to_group(const struct tee_branch *branch)
{
	return branch->pipe->passes.route != GROUP_ROUTE_NONE;
}

/* Returns false if `branch` has been freed. */
static bool process_branch_responses(struct tee *tee, struct tee_branch *branch)
{
	const struct response *response;

	if (leads_to_group(branch))
		pipe_set_group_route(tee->input, GROUP_ROUTE_REMOTE);
	for (; (response = pipe_peek_response(branch->pipe)); pipe_pop_response(branch->pipe)) {
		const char *reason = handle_response(tee, branch, response);

		if (reason) {
			abort_branch(tee, branch, reason);
			return false;
		}
	}
	if (branch->pipe->is_consumer_detached)
		abort_branch(tee, branch, "receiver disconnected without confirming the pipe");
	else if (branch->is_suspended && branch->reporting_count == branch->subscriber_count)
		abort_branch(tee, branch, "a link on the route is down");
	else
		return true;
	return false;
}

static void process_responses(struct tee *tee)
{
	struct tee_branch *branch, *next;
	bool is_waiting = tee->expects_branches;

	TAILQ_FOREACH_SAFE (branch, &tee->branches, entry, next)
		is_waiting |= process_branch_responses(tee, branch) && !branch->is_all_queried;
	if (tee->join_count > 0 &&
	    (tee->input->info->is_duplex || !id_is_nil(&tee->destination_id)))
		is_waiting = false; /* such a pipe has only one subscriber */
	if (tee->is_all_queried ||
	    (is_waiting && !task_poll_deadline(tee->task, tee->start_ns + TEE_JOIN_TIMEOUT_NS)))
		return;
	tee->is_all_queried = true;
	send_response(tee, RESPONSE_ALL_QUERIED);
}

/* Whether the input may be rewound, now or later. */
static bool allows_further_pass(const struct tee *tee)
{
	const struct pipe *input = tee->input;

	return input->passes.route != GROUP_ROUTE_NONE && input->state != PIPE_ABORTED &&
	       !input->is_interrupted;
}

/* Whether a subscriber that joins through `branch` after the start can still get the pipe. */
static bool admits_late_subscribers(const struct tee *tee, const struct tee_branch *branch)
{
	return leads_to_group(branch) && allows_further_pass(tee);
}

static void abort_unjoined_branches(struct tee *tee, const char *reason)
{
	struct tee_branch *branch, *next;

	TAILQ_FOREACH_SAFE (branch, &tee->branches, entry, next)
		if ((branch->state == BRANCH_OFFERED && !admits_late_subscribers(tee, branch)) ||
		    (tee->is_continuation && branch->state == BRANCH_JOINED &&
		     branch->reporting_count == 0))
			abort_branch(tee, branch, reason);
}

static bool select_duplex_branch(struct tee *tee)
{
	struct tee_branch *selected;

	TAILQ_FOREACH (selected, &tee->branches, entry)
		if (selected->state != BRANCH_OFFERED)
			break;
	if (!selected) {
		/* The subscriber that joined has failed, and no other may join after it. */
		if (tee->join_count > 0)
			abort_unjoined_branches(tee, "another subscriber accepted the connection");
		return false;
	}
	tee->reverse_input = selected->reverse;
	selected->reverse = nullptr;
	tee->reverse_output = pipe_claim_reverse(tee->input, tee->task, tee->config->budget);
	return true;
}

static void forward_start_list(struct tee *tee)
{
	struct slice *list = &tee->input->start_list;
	struct tee_branch *branch;

	TAILQ_FOREACH (branch, &tee->branches, entry)
		if (branch->reporting_count > 0)
			branch->pipe->start_list = slice_share(list, 0, list->size);
	slice_release(list);
}

/* The origin skips nothing if it knows of a subscriber that reports no prefix. */
static void forward_seek(struct tee *tee)
{
	struct tee_branch *branch, *next;

	TAILQ_FOREACH_SAFE (branch, &tee->branches, entry, next) {
		if (branch->pipe->has_seek)
			continue;
		if (branch->reporting_count == 0 && seek_needs_kept_data(tee->input->seek))
			abort_branch(tee, branch, "pipe was continued before this receiver joined");
		else
			pipe_set_seek(branch->pipe, tee->input->seek);
	}
}

static void start_forwarding(struct tee *tee)
{
	if (tee->input->info->is_duplex ? !select_duplex_branch(tee) : !tee->is_all_queried)
		return;
	if (!pipe_info_is_live(tee->input->info))
		abort_unjoined_branches(tee, "pipe started before this receiver joined");
	if (tee->input->start_list.size > 0)
		forward_start_list(tee);
	tee->state = TEE_FORWARDING;
}

static bool needs_data(const struct tee_branch *branch)
{
	return branch->state == BRANCH_ACTIVE && branch->pipe->state == PIPE_OPEN &&
	       !branch->pipe->passes.is_idle;
}

/* A branch of a live pipe lacks the earlier data too, but never gets it. */
static bool is_behind(const struct tee *tee, const struct tee_branch *branch)
{
	return pipe_is_rewindable(tee->input) &&
	       branch->pipe->written.bytes < tee->input->dequeued.bytes;
}

/* Whether `branch` gets the data that the tee forwards next. */
static bool is_served(const struct tee *tee, const struct tee_branch *branch)
{
	return needs_data(branch) && !is_behind(tee, branch);
}

/*
 * Activates joined branches at a message boundary. Returns the free space of the slowest active
 * branch or, for a best-effort pipe, of the fastest.
 */
static size_t activate_and_get_free_space(struct tee *tee)
{
	struct tee_branch *branch;
	size_t min_free_space = SIZE_MAX, max_free_space = 0;

	TAILQ_FOREACH (branch, &tee->branches, entry) {
		if (branch->state == BRANCH_JOINED && !tee->is_in_message) {
			branch->state = BRANCH_ACTIVE;
			pipe_start(branch->pipe);
		}
		if (is_served(tee, branch)) {
			size_t free_space = pipe_get_free_space(branch->pipe);

			min_free_space = MIN(min_free_space, free_space);
			max_free_space = MAX(max_free_space, free_space);
		}
	}
	if (tee->input->state == PIPE_ABORTED)
		return SIZE_MAX;
	/* Data for no branch is discarded, unless one may need it again. */
	if (min_free_space == SIZE_MAX)
		return tee->input->passes.route == GROUP_ROUTE_NONE ? SIZE_MAX : 0;
	return tee->input->info->is_best_effort ? max_free_space : min_free_space;
}

static size_t get_pop_limit(const struct tee *tee, size_t free_space)
{
	return MAX(free_space, budget_get_fair_share(tee->config->budget, 0));
}

/* Pops a chunk unless `free_space` is 0. It is split to fit only when the budget is low. */
static bool pop_chunk(const struct tee *tee, struct pipe *input, size_t free_space,
		      struct chunk *chunk)
{
	struct extent limit = { get_pop_limit(tee, free_space), UINT64_MAX };

	return free_space > 0 &&
	       (pipe_pop_hole(input, UINT64_MAX, chunk) || pipe_pop_chunk(input, limit, chunk));
}

/* Returns the most bytes that the subscribers of one branch have yet to consume. */
static uint64_t get_max_pending_bytes(const struct tee *tee)
{
	const struct tee_branch *branch;
	uint64_t size = 0;

	TAILQ_FOREACH (branch, &tee->branches, entry)
		if (is_served(tee, branch))
			size = MAX(size,
				   branch->pipe->written.bytes - branch->pipe->consumed.bytes);
	return size;
}

/* Writes the part of `chunk`, which begins at `position`, that continues the rewindable `pipe`. */
static void write_missing_part(struct pipe *pipe, const struct chunk *chunk, uint64_t position)
{
	uint64_t skipped_bytes = pipe->written.bytes - position;

	if (pipe->written.bytes < position || skipped_bytes >= chunk_get_size(chunk))
		return;
	struct chunk part = chunk_share(chunk);

	chunk_advance(&part, skipped_bytes);
	pipe_write_chunk(pipe, part);
}

/*
 * Whether the next chunks are merged. A sender that many branches slow down sizes its frames for a
 * slow path, and one copy here costs less than small frames on every branch.
 */
static bool should_merge_chunks(const struct tee *tee)
{
	const struct chunk *chunk = chunk_queue_peek(&tee->input->queue);
	const struct tee_branch *branch;
	size_t branch_count = 0;

	if (tee->input->info->kind != PIPE_BYTES || !chunk || chunk->slice.size < MIN_BULK_BYTES ||
	    chunk->slice.size > PIPE_CHUNK_SIZE / 2)
		return false;
	TAILQ_FOREACH (branch, &tee->branches, entry)
		if (++branch_count == MIN_MERGING_BRANCHES)
			return true;
	return false;
}

/* Returns false while a merge waits for the frames that the link has yet to read. */
static bool poll_merge_delay(struct tee *tee)
{
	if (tee->input->state != PIPE_OPEN || tee->input->queue.size >= PIPE_CHUNK_SIZE)
		return true;
	tee->merge_start_ns = MIN(tee->merge_start_ns, task_get_time(tee->task));
	return task_poll_deadline(tee->task, tee->merge_start_ns + MERGE_DELAY_NS);
}

/* Appends the data that follows `chunk` in the input, up to `max_size` in all. */
static void merge_chunks(struct pipe *input, struct chunk *chunk, size_t max_size)
{
	size_t size = MIN(max_size, chunk->slice.size + input->queue.size);
	const struct chunk *next;
	struct chunk suffix;

	while ((next = chunk_queue_peek(&input->queue)) && next->type != CHUNK_HOLE &&
	       chunk->slice.size + next->slice.size <= size &&
	       pipe_pop_chunk(input, EXTENT_UNLIMITED, &suffix))
		slice_append(&chunk->slice, suffix.slice, size);
}

/* As pop_chunk() for the input of the branches. */
static bool pop_input_chunk(struct tee *tee, struct chunk *chunk)
{
	size_t free_space = activate_and_get_free_space(tee);
	bool should_merge = should_merge_chunks(tee);

	if (free_space == 0 || (should_merge && !poll_merge_delay(tee)) ||
	    !pop_chunk(tee, tee->input, free_space, chunk))
		return false;
	tee->merge_start_ns = NEVER;
	if (should_merge)
		merge_chunks(tee->input, chunk,
			     MIN(PIPE_CHUNK_SIZE, get_pop_limit(tee, free_space)));
	return true;
}

static void fan_out_chunks(struct tee *tee)
{
	struct tee_branch *branch;
	struct chunk chunk;

	while (pop_input_chunk(tee, &chunk)) {
		TAILQ_FOREACH (branch, &tee->branches, entry) {
			if (!needs_data(branch))
				continue;
			if (pipe_is_rewindable(tee->input))
				write_missing_part(branch->pipe, &chunk,
						   tee->input->dequeued.bytes -
							   chunk_get_size(&chunk));
			else if (tee->input->info->is_best_effort &&
				 pipe_get_free_space(branch->pipe) == 0)
				pipe_drop_chunk(branch->pipe, chunk_share(&chunk));
			else
				pipe_write_chunk(branch->pipe, chunk_share(&chunk));
		}
		tee->forward_bytes += chunk_get_size(&chunk);
		tee->is_in_message = !chunk_ends_message(&chunk);
		slice_release(&chunk.slice);
	}
	pipe_mark_forwarded(tee->input, get_max_pending_bytes(tee));
}

static void enforce_stall_timeout(struct tee *tee, struct tee_branch *branch,
				  bool is_blocking_others)
{
	uint64_t timeout_ns = tee->config->stall_timeout_ns;
	uint64_t interval_ns = timeout_ns / KEEPALIVES_PER_STALL_TIMEOUT;
	bool is_group = branch->kind == BRANCH_GROUP;

	if (timeout_ns == NEVER || !(is_blocking_others || is_group))
		return;
	if (task_poll_deadline(tee->task,
			       MAX(branch->stall_start_ns, tee->last_keepalive_ns) + interval_ns)) {
		send_stall_keepalive(tee);
		task_wake_at(tee->task, tee->last_keepalive_ns + interval_ns);
	}
	if (is_group)
		timeout_ns *= GROUP_TIMEOUT_FACTOR;
	if (!task_poll_deadline(tee->task, branch->stall_start_ns + timeout_ns))
		return;
	const struct branch_subscriber *subscriber = RB_ROOT(&branch->subscribers);
	struct units_text timeout = units_format_duration(timeout_ns);
	char *reason = text_format("evicted by a relay: no data accepted for %s (--block-timeout)",
				   timeout.text);

	log_error(tee->config->log, "%s: evicted %s%s: no data accepted for %s",
		  tee->input->info->name, subscriber ? subscriber->node.name : "a receiver",
		  branch->subscriber_count > 1 ? " and others" : "", timeout.text);
	abort_branch(tee, branch, reason);
	free(reason);
	task_wake(tee->task);
}

/* Restarts the stall timer of the full `branch` if it has made progress, also within a hole. */
static void record_branch_progress(struct tee *tee, struct tee_branch *branch)
{
	uint64_t offset = branch->pipe->dequeued.bytes + branch->pipe->consumed.bytes;

	if (branch->stall_start_ns != NEVER && branch->stall_offset == offset)
		return;
	branch->stall_start_ns = task_get_time(tee->task);
	branch->stall_offset = offset;
}

static void detect_stalls(struct tee *tee)
{
	struct tee_branch *branch, *next;
	bool has_queued_input = chunk_queue_peek(&tee->input->queue) != nullptr;
	bool is_blocking_others = tee->config->should_evict_sole_branch;
	bool is_blocked = false;
	/* Subscribers then wait for each other, and the origin bounds that wait. */
	bool is_verifying = tee->has_kept_reports && !tee->input->has_seek;

	TAILQ_FOREACH (branch, &tee->branches, entry)
		is_blocking_others |= needs_data(branch) && pipe_get_free_space(branch->pipe) > 0;
	TAILQ_FOREACH_SAFE (branch, &tee->branches, entry, next) {
		if (is_verifying || !has_queued_input || !is_served(tee, branch) ||
		    pipe_get_free_space(branch->pipe) > 0) {
			branch->stall_start_ns = NEVER;
			continue;
		}
		record_branch_progress(tee, branch);
		is_blocked |= branch->pipe->is_blocked;
		enforce_stall_timeout(tee, branch, is_blocking_others);
	}
	pipe_set_blocked(tee->input, is_blocked);
}

static void forward_end_state(const struct pipe *input, struct pipe *output)
{
	output->is_abort_final = input->is_abort_final;
	if (input->state == PIPE_ENDED)
		pipe_end(output, input->status);
	else
		pipe_abort(output, "%s", input->reason);
}

static void close_branches(struct tee *tee)
{
	struct tee_branch *branch;

	abort_unjoined_branches(tee, "pipe ended before this receiver joined");
	TAILQ_FOREACH (branch, &tee->branches, entry) {
		if (tee->state == TEE_FORWARDING)
			pipe_start(branch->pipe);
		if (pipe_is_rewindable(branch->pipe))
			pipe_interrupt(branch->pipe);
		if (tee->input->state == PIPE_ENDED && is_behind(tee, branch)) {
			pipe_abort(branch->pipe, "%s", PIPE_NO_FURTHER_PASS);
			continue;
		}
		branch->pipe->is_partial |=
			tee->input->is_partial ||
			branch->pipe->written.bytes < tee->input->dequeued.bytes;
		forward_end_state(tee->input, branch->pipe);
	}
	/* A link reports no progress after END, which must not look like a blocked sink. */
	pipe_mark_consumed(tee->input, tee->input->dequeued);
	tee->state = TEE_CLOSED;
}

static void forward_source_prefix(struct tee *tee, struct pipe *output)
{
	struct prefix prefix = source_prefixes_get_longest(output);
	enum source_prefix_result result = source_prefixes_poll_next(tee->input, &prefix);

	if (result != SOURCE_PREFIX_PENDING)
		source_prefixes_append(output, result == SOURCE_PREFIX_FOUND ? &prefix : nullptr);
}

/* Forwards the producer's pass signals to `output`, a branch that leads to a group. */
static void forward_pass_state(struct tee *tee, struct pipe *output)
{
	output->passes.is_rewind_pending = false;
	pipe_start(output);
	if (source_prefixes_is_requested(output))
		forward_source_prefix(tee, output);
	if (tee->input->passes.is_settled)
		pipe_settle(output);
	if (tee->input->is_interrupted && !output->is_interrupted)
		pipe_interrupt(output);
}

/* Ends the branches that have all data, and moves the input to the position that others need. */
static void update_passes(struct tee *tee)
{
	struct pipe *input = tee->input;
	struct tee_branch *branch;
	uint64_t min_position = UINT64_MAX;
	bool has_served_branch = false;

	TAILQ_FOREACH (branch, &tee->branches, entry) {
		if (leads_to_group(branch))
			forward_pass_state(tee, branch->pipe);
		if (input->state == PIPE_ENDED && pipe_is_drained(input) && !is_behind(tee, branch))
			pipe_end(branch->pipe, input->status);
		if (needs_data(branch) && is_behind(tee, branch) && !allows_further_pass(tee) &&
		    input->state != PIPE_ABORTED)
			pipe_abort(branch->pipe, "%s", PIPE_NO_FURTHER_PASS);
		if (needs_data(branch))
			min_position = MIN(min_position, branch->pipe->written.bytes);
		has_served_branch |= is_served(tee, branch);
	}
	pipe_set_idle(input, min_position == UINT64_MAX);
	bool should_rewind = min_position < input->dequeued.bytes &&
			     (!has_served_branch || input->passes.is_rewind_pending);
	/* Only once, since the origin continues at a checkpoint before that position. */
	bool should_skip = min_position != UINT64_MAX && min_position > input->written.bytes &&
			   min_position != tee->requested_position;

	if ((should_rewind || should_skip) && allows_further_pass(tee)) {
		tee->requested_position = min_position;
		pipe_rewind(input, min_position);
	} else if (pipe_is_drained(input)) {
		pipe_mark_consumed(input, input->dequeued);
	}
}

void tee_stop_passes(struct tee *tee)
{
	if (tee->state != TEE_FORWARDING || !allows_further_pass(tee))
		return;
	pipe_interrupt(tee->input);
	tee_run_task(tee);
}

void tee_drain_attempt(struct tee *tee, const char *reason)
{
	struct tee_branch *branch;

	if (!tee->is_attempt || tee->state != TEE_FORWARDING)
		return;
	TAILQ_FOREACH (branch, &tee->branches, entry)
		pipe_abort(branch->pipe, "%s", reason);
	tee->state = TEE_CLOSED;
	task_wake(tee->task);
}

void tee_set_suspended(struct tee *tee, uint64_t route_id, bool is_suspended)
{
	struct tee_branch *branch;

	if (!tee->is_attempt)
		return;
	TAILQ_FOREACH (branch, &tee->branches, entry)
		if (branch->route_id == route_id)
			branch->is_suspended = is_suspended;
	task_wake(tee->task);
}

static void detach_reverse_pipes(struct tee *tee)
{
	pipe_detach_consumer(tee->reverse_input);
	pipe_detach_producer(tee->reverse_output);
	tee->reverse_input = tee->reverse_output = nullptr;
}

static void forward_reverse_data(struct tee *tee)
{
	struct pipe *input = tee->reverse_input, *output = tee->reverse_output;
	const struct response *response;
	struct chunk chunk;

	for (; (response = pipe_peek_response(output)); pipe_pop_response(output))
		pipe_send_response(input, response);
	while (pop_chunk(tee, input,
			 input->state == PIPE_ABORTED ? SIZE_MAX : pipe_get_free_space(output),
			 &chunk))
		pipe_write_chunk(output, chunk);
	pipe_mark_consumed(input, input->dequeued);
	tee->reverse_bytes = input->dequeued.bytes;
	pipe_set_blocked(input, output->is_blocked);
	if (pipe_is_drained(input))
		forward_end_state(input, output);
	if (output->is_consumer_detached || (pipe_is_drained(input) && input->is_producer_detached))
		detach_reverse_pipes(tee);
}

static bool is_finished(const struct tee *tee)
{
	if (tee->reverse_input)
		return false;
	if (tee->state == TEE_CLOSED)
		return TAILQ_EMPTY(&tee->branches) || tee->input->is_producer_detached ||
		       !should_track_subscribers(tee);
	return !tee_is_open(tee) && should_track_subscribers(tee) && TAILQ_EMPTY(&tee->branches);
}

/* A pipe that aborts after its start is not cancelled: subscribers must receive the failure. */
static bool is_cancelled(const struct tee *tee)
{
	const struct pipe *input = tee->input;

	return input->state == PIPE_ABORTED &&
	       (!input->is_started || (input->info->is_duplex && tee->is_all_queried));
}

void tee_run_task(struct tee *tee)
{
	struct pipe *input = tee->input;

	process_responses(tee);
	if (tee->state == TEE_JOINING && input->is_started)
		start_forwarding(tee);
	if (tee->state == TEE_JOINING && is_cancelled(tee))
		close_branches(tee);
	if (tee->state == TEE_FORWARDING) {
		if (input->has_seek)
			forward_seek(tee);
		fan_out_chunks(tee);
		if (input->passes.route != GROUP_ROUTE_NONE)
			update_passes(tee);
		detect_stalls(tee);
		if (pipe_is_drained(input) && !allows_further_pass(tee))
			close_branches(tee);
	}
	if (tee->reverse_input)
		forward_reverse_data(tee);
	/* Without a producer, an unstarted pipe or an unconnected duplex pipe cannot proceed. */
	if (is_finished(tee) || (tee->state == TEE_JOINING && input->is_producer_detached &&
				 (!input->is_started || input->info->is_duplex)))
		tee->state = TEE_DONE;
}

void tee_clear(struct tee *tee, const char *reason)
{
	struct tee_branch *branch, *next;
	bool is_done = tee->state == TEE_DONE;

	TAILQ_FOREACH_SAFE (branch, &tee->branches, entry, next)
		abort_branch(tee, branch, reason);
	if (tee->reverse_input) {
		pipe_abort(tee->reverse_output, "%s", reason);
		detach_reverse_pipes(tee);
	}
	if (is_done && !should_track_subscribers(tee) && tee->input->state == PIPE_ENDED)
		send_response(tee, RESPONSE_SENT);
	if (!is_done)
		pipe_reject(tee->input, "%s", reason);
	else if (should_track_subscribers(tee) && tee->join_count == 0)
		pipe_decline(tee->input, "no subscriber for the pipe name");
	else
		pipe_detach_consumer(tee->input);
}
