#include "fanout/chain.h"

#include "base/memory.h"
#include "base/units.h"

/* After this many failures a host is fed through ssh, or feeds nobody. */
constexpr unsigned MAX_FEED_FAILURES = 2;
/* A host is slow once it has been so for this many periods. */
constexpr unsigned SLOW_PERIOD_COUNT = 2;
/* A second chain can halve the rate of the first, so only a much slower host justifies one. */
constexpr uint64_t SLOW_FEED_DIVISOR = 4;
constexpr uint64_t RECOVERED_FEED_DIVISOR = 3;
constexpr uint64_t SLOW_COMMAND_DIVISOR = 2;
constexpr uint64_t MAX_CATCH_UP_NS = 10 * SECOND;
constexpr uint64_t MIN_PROBED_SECONDS = 10; /* that the rest of the input would take */

static bool has_all_input(const struct chain_planner *planner, const struct chain_node *node)
{
	return node->progress.received_bytes == planner->input_size;
}

static const struct chain_node *find_head(const struct chain_node *node)
{
	while (node->parent)
		node = node->parent;
	return node;
}

static void detach_from_source(struct chain_node *node)
{
	if (node->parent) {
		node->parent->child = nullptr;
		task_wake(node->parent->task);
	}
	node->parent = nullptr;
	node->source = FEED_SOURCE_NONE;
	node->send_limit = UINT64_MAX;
	node->slow_feed_count = 0;
	task_wake(node->task);
}

/* `node` may be nullptr. It keeps its descendants. */
static void make_orphan(struct chain_planner *planner, struct chain_node *node)
{
	if (!node || node->is_orphan)
		return;
	detach_from_source(node);
	node->is_orphan = true;
	TAILQ_INSERT_TAIL(&planner->orphans, node, orphan_entry);
	task_wake(&planner->task);
}

/* Placement. */

static bool can_be_fed_by_host(const struct chain_node *node)
{
	return node->is_listening && !node->has_slow_feed &&
	       node->inbound_failure_count < MAX_FEED_FAILURES;
}

/* Whether `candidate` is the tail of a chain that `node` could join without slowing either. */
static bool is_suitable_tail(const struct chain_planner *planner,
			     const struct chain_node *candidate, const struct chain_node *node)
{
	if (candidate->child || !candidate->is_listening || candidate->has_slow_feed ||
	    candidate->outbound_failure_count >= MAX_FEED_FAILURES)
		return false;
	if (candidate->has_slow_command != node->has_slow_command &&
	    !has_all_input(planner, candidate))
		return false;
	return !find_head(candidate)->is_orphan && find_head(candidate) != node;
}

static bool is_better_parent(const struct chain_node *a, const struct chain_node *b)
{
	if (a->outbound_failure_count != b->outbound_failure_count)
		return a->outbound_failure_count < b->outbound_failure_count;
	return a->progress.received_bytes > b->progress.received_bytes;
}

/*
 * Returns the best tail that has the next byte of `node`, or is within a window of it;
 * or nullptr. Hosts that have all of a short input become tails again, so it spreads as a tree.
 */
static struct chain_node *select_parent(const struct chain_planner *planner,
					const struct chain_node *node)
{
	uint64_t offset = node->progress.received_bytes;
	struct chain_node *best = nullptr, *candidate;

	if (!can_be_fed_by_host(node))
		return nullptr;
	TAILQ_FOREACH (candidate, &planner->nodes, entry)
		if (candidate->progress.start_offset <= offset &&
		    offset <= candidate->progress.received_bytes + planner->window_bytes &&
		    is_suitable_tail(planner, candidate, node) &&
		    (!best || is_better_parent(candidate, best)))
			best = candidate;
	return best;
}

/* A `parent` of nullptr is the operator. */
static void attach_node(struct chain_planner *planner, struct chain_node *node,
			struct chain_node *parent)
{
	detach_from_source(node);
	node->source = parent ? FEED_SOURCE_PARENT : FEED_SOURCE_OPERATOR;
	node->feed = (struct feed_id){ ++planner->generation, node->progress.received_bytes };
	node->queued_offset = node->sent_offset = node->feed.offset;
	node->parent = parent;
	if (parent) {
		parent->child = node;
		task_wake(parent->task);
	}
	log_event(planner->log, "%s: fed %s %s from offset %s", node->name,
		  parent ? "by" : "through", parent ? parent->name : "ssh",
		  units_format_size(node->feed.offset).text);
}

static void remove_orphan(struct chain_planner *planner, struct chain_node *node)
{
	TAILQ_REMOVE(&planner->orphans, node, orphan_entry);
	node->is_orphan = false;
}

static void place_orphans(struct chain_planner *planner)
{
	struct chain_node *node;

	if (!chain_has_orphans(planner))
		return;
	while ((node = TAILQ_FIRST(&planner->orphans))) {
		remove_orphan(planner, node);
		if (!has_all_input(planner, node))
			attach_node(planner, node, select_parent(planner, node));
	}
	TAILQ_FOREACH (node, &planner->nodes, entry)
		if (!node->child)
			task_wake(node->task);
}

/* Merging. */

static void end_catch_up(struct chain_planner *planner)
{
	struct chain_node *node;

	planner->joiner = nullptr;
	TAILQ_FOREACH (node, &planner->nodes, entry) {
		if (node->send_limit != UINT64_MAX)
			task_wake(node->task);
		node->send_limit = UINT64_MAX;
	}
}

static uint64_t get_remaining_bytes(const struct chain_planner *planner, uint64_t offset)
{
	uint64_t size = MIN(planner->input_size, planner->expected_size);

	return size - MIN(size, offset);
}

static uint64_t get_gap(const struct chain_node *a, const struct chain_node *b)
{
	return MAX(a->queued_offset, b->queued_offset) - MIN(a->queued_offset, b->queued_offset);
}

static struct chain_node *get_trailing_head(struct chain_node *a, struct chain_node *b)
{
	return a->queued_offset < b->queued_offset ? a : b;
}

/* Returns the head of the nearest chain that `joiner` could join after a catch-up, or nullptr. */
static struct chain_node *find_nearest_head(const struct chain_planner *planner,
					    struct chain_node *joiner)
{
	struct chain_node *nearest = nullptr, *tail;

	TAILQ_FOREACH (tail, &planner->nodes, entry)
		if (is_suitable_tail(planner, tail, joiner) &&
		    tail->head->source == FEED_SOURCE_OPERATOR &&
		    !get_trailing_head(joiner, tail->head)->has_been_awaited &&
		    (!nearest || get_gap(joiner, tail->head) < get_gap(joiner, nearest)))
			nearest = tail->head;
	return nearest;
}

/*
 * Two chains share the operator's uplink for the rest of the input. Pausing the leading one until
 * they can merge costs only the gap, so it is done if that is short, and shorter than the rest.
 */
static void try_start_catch_up(struct chain_planner *planner, struct chain_node *joiner)
{
	struct chain_node *other = find_nearest_head(planner, joiner);

	if (!other || planner->reference_rate == 0)
		return;
	struct chain_node *trailing = get_trailing_head(joiner, other);
	uint64_t gap = get_gap(joiner, other), limit = trailing->queued_offset + gap;
	double duration_ns = (double)gap / (double)planner->reference_rate * SECOND;

	if (gap > get_remaining_bytes(planner, limit) || duration_ns > MAX_CATCH_UP_NS)
		return;
	log_event(planner->log, "%s: catching up %s, while the others wait", trailing->name,
		  units_format_size(gap).text);
	trailing->has_been_awaited = true;
	planner->joiner = joiner;
	planner->catch_up_deadline_ns =
		task_get_time(&planner->task) + planner->period_ns + 2 * (uint64_t)duration_ns;
	joiner->send_limit = other->send_limit = limit;
	task_wake(joiner->task);
	task_wake(other->task);
}

static bool try_merge(struct chain_planner *planner, struct chain_node *head)
{
	struct chain_node *parent = select_parent(planner, head);

	if (parent)
		attach_node(planner, head, parent);
	return parent != nullptr;
}

static void poll_catch_up(struct chain_planner *planner)
{
	struct chain_node *joiner = planner->joiner;

	if (joiner && (joiner->source != FEED_SOURCE_OPERATOR || try_merge(planner, joiner) ||
		       task_poll_deadline(&planner->task, planner->catch_up_deadline_ns)))
		end_catch_up(planner);
}

/* The review at the end of each period. */

static void assign_heads(struct chain_planner *planner)
{
	struct chain_node *head;

	TAILQ_FOREACH (head, &planner->nodes, entry) {
		head->has_idle_member = false;
		for (struct chain_node *node = head; node && !head->parent; node = node->child)
			node->head = head;
	}
}

static uint64_t compute_rate(uint64_t bytes, uint64_t duration_ns)
{
	return (uint64_t)((double)bytes * SECOND / (double)duration_ns);
}

static uint64_t get_receive_rate(const struct chain_node *node, uint64_t duration_ns)
{
	return compute_rate(node->progress.received_bytes - node->baseline.received_bytes,
			    duration_ns);
}

static bool was_mostly_idle(const struct chain_node *node, uint64_t duration_ns)
{
	/* An agent that receives nothing sends no report. */
	return node->progress.idle_ns - node->baseline.idle_ns > duration_ns / 2 ||
	       node->progress.received_bytes == node->baseline.consumed_bytes;
}

/* Whether `node` had the same feed throughout the period, and rarely held it back. */
static bool had_free_space(const struct chain_node *node, uint64_t duration_ns)
{
	return node->source != FEED_SOURCE_NONE &&
	       node->baseline_generation == node->feed.generation &&
	       node->progress.blocked_ns - node->baseline.blocked_ns < duration_ns / 4;
}

/* The operator's uplink may be what is slow, so one of its feeds counts only if it has stopped. */
static bool was_feed_slow(const struct chain_planner *planner, const struct chain_node *node,
			  uint64_t duration_ns)
{
	uint64_t rate = get_receive_rate(node, duration_ns);

	return had_free_space(node, duration_ns) &&
	       node->progress.received_bytes < node->baseline_offered &&
	       (rate == 0 || (node->parent && rate < planner->reference_rate / SLOW_FEED_DIVISOR));
}

/* A command that keeps no other waiting is not slow: the whole fleet may be like it. */
static bool was_command_slow(const struct chain_planner *planner, const struct chain_node *node,
			     uint64_t duration_ns)
{
	const struct agent_progress *progress = &node->progress;
	uint64_t rate =
		compute_rate(progress->consumed_bytes - node->baseline.consumed_bytes, duration_ns);

	return !node->has_result && node->head->has_idle_member && !has_all_input(planner, node) &&
	       progress->received_bytes - progress->consumed_bytes >= planner->window_bytes / 2 &&
	       rate < planner->reference_rate / SLOW_COMMAND_DIVISOR;
}

static void measure_node(struct chain_planner *planner, struct chain_node *node,
			 uint64_t duration_ns)
{
	if (node->parent || !planner->has_demoted_slow_feed)
		planner->reference_rate =
			MAX(planner->reference_rate, get_receive_rate(node, duration_ns));
	if (was_mostly_idle(node, duration_ns)) {
		node->has_slow_command = false;
		node->head->has_idle_member |= !has_all_input(planner, node);
	}
}

static void classify_node(struct chain_planner *planner, struct chain_node *node,
			  uint64_t duration_ns)
{
	uint64_t rate = get_receive_rate(node, duration_ns);
	bool is_feed_slow = was_feed_slow(planner, node, duration_ns);

	node->slow_feed_count = is_feed_slow ? node->slow_feed_count + 1 : 0;
	node->slow_command_count =
		was_command_slow(planner, node, duration_ns) ? node->slow_command_count + 1 : 0;
	if (rate == 0 || is_feed_slow || node->baseline_generation != node->feed.generation)
		return;
	if (node->parent)
		node->inbound_failure_count = node->parent->outbound_failure_count = 0;
	else if (rate >= planner->reference_rate / RECOVERED_FEED_DIVISOR)
		node->has_slow_feed = false;
}

/* Takes `node` out of its chain. Its child is placed first, and so gets its position. */
static void demote_node(struct chain_planner *planner, struct chain_node *node)
{
	make_orphan(planner, node->child);
	if (node->parent)
		make_orphan(planner, node);
	node->slow_feed_count = node->slow_command_count = 0;
}

/*
 * The cause may be the parent's uplink or the child's downlink; a repeat is counted as the former.
 * If the hosts are all slower than the operator, the lowered reference soon ends the demotions.
 */
static void handle_slow_feed(struct chain_planner *planner, struct chain_node *node,
			     uint64_t duration_ns)
{
	struct chain_node *parent = node->parent;
	uint64_t rate = get_receive_rate(node, duration_ns);

	if (parent)
		log_event(planner->log, "%s: the feed from %s is slow (%s/s)", node->name,
			  parent->name, units_format_size(rate).text);
	if (rate > 0) {
		planner->reference_rate /= 2;
		planner->has_demoted_slow_feed = true;
	}
	if (parent && ++parent->outbound_failure_count >= MAX_FEED_FAILURES) {
		make_orphan(planner, node);
		return;
	}
	node->inbound_failure_count += parent != nullptr;
	node->has_slow_feed = true;
	demote_node(planner, node);
}

/*
 * Only an experiment tells a slow head from a slow uplink of the operator: its child is fed
 * directly. If that is no faster, the two chains merge again.
 */
static void probe_head(struct chain_planner *planner, struct chain_node *head, uint64_t duration_ns)
{
	const struct agent_progress *progress = &head->progress;
	uint64_t rate = get_receive_rate(head, duration_ns);

	if (!planner->should_probe_head || head->source != FEED_SOURCE_OPERATOR || !head->child ||
	    planner->joiner || rate == 0 || !had_free_space(head, duration_ns) ||
	    progress->received_bytes + planner->window_bytes / 2 > planner->baseline_read_bytes ||
	    get_remaining_bytes(planner, progress->received_bytes) / rate < MIN_PROBED_SECONDS)
		return;
	log_event(planner->log, "%s: testing whether %s/s is the limit of this host", head->name,
		  units_format_size(rate).text);
	planner->should_probe_head = false;
	head->has_slow_feed = true;
	demote_node(planner, head);
}

/* In chain order, so that the child of an unresponsive host has moved before it is examined. */
static void demote_slow_nodes(struct chain_planner *planner, struct chain_node *head,
			      uint64_t duration_ns)
{
	for (struct chain_node *next, *node = head; node; node = next) {
		next = node->child;
		if (node->slow_feed_count >= SLOW_PERIOD_COUNT) {
			handle_slow_feed(planner, node, duration_ns);
		} else if (node->slow_command_count >= SLOW_PERIOD_COUNT) {
			log_event(planner->log, "%s: the command is slow", node->name);
			node->has_slow_command = true;
			demote_node(planner, node);
		}
	}
}

static void start_period(struct chain_planner *planner)
{
	struct chain_node *node;

	planner->period_start_ns = task_get_time(&planner->task);
	planner->baseline_read_bytes = planner->read_bytes;
	TAILQ_FOREACH (node, &planner->nodes, entry) {
		node->baseline = node->progress;
		node->baseline_generation = node->feed.generation;
		node->baseline_offered =
			node->parent ? node->parent->progress.received_bytes : node->sent_offset;
	}
}

static void merge_chains(struct chain_planner *planner)
{
	struct chain_node *node;

	TAILQ_FOREACH (node, &planner->nodes, entry)
		if (node->source == FEED_SOURCE_OPERATOR && node->send_limit == UINT64_MAX)
			(void)try_merge(planner, node);
	assign_heads(planner);
	TAILQ_FOREACH (node, &planner->nodes, entry)
		if (node->source == FEED_SOURCE_OPERATOR && !planner->joiner &&
		    can_be_fed_by_host(node) && !node->has_slow_command)
			try_start_catch_up(planner, node);
}

static void review_chains(struct chain_planner *planner)
{
	uint64_t duration_ns = task_get_time(&planner->task) - planner->period_start_ns;
	struct chain_node *node;

	assign_heads(planner);
	TAILQ_FOREACH (node, &planner->nodes, entry)
		measure_node(planner, node, duration_ns);
	TAILQ_FOREACH (node, &planner->nodes, entry)
		classify_node(planner, node, duration_ns);
	TAILQ_FOREACH (node, &planner->nodes, entry)
		if (node->head == node)
			demote_slow_nodes(planner, node, duration_ns);
	TAILQ_FOREACH (node, &planner->nodes, entry)
		probe_head(planner, node, duration_ns);
	place_orphans(planner);
	merge_chains(planner);
	start_period(planner);
}

static void run_planner_task(struct task *task)
{
	struct chain_planner *planner = CONTAINER_OF(task, struct chain_planner, task);

	place_orphans(planner);
	if (TAILQ_EMPTY(&planner->nodes))
		return;
	while (task_poll_deadline(task, planner->period_start_ns + planner->period_ns))
		review_chains(planner);
	poll_catch_up(planner);
}

void chain_init(struct chain_planner *planner, struct scheduler *scheduler)
{
	task_init(&planner->task, scheduler, run_planner_task);
	TAILQ_INIT(&planner->nodes);
	TAILQ_INIT(&planner->orphans);
	planner->input_size = SIZE_UNKNOWN;
}

void chain_clear(struct chain_planner *planner)
{
	task_cancel(&planner->task);
}

void chain_add_node(struct chain_planner *planner, struct chain_node *node)
{
	if (TAILQ_EMPTY(&planner->nodes))
		start_period(planner);
	TAILQ_INSERT_TAIL(&planner->nodes, node, entry);
	make_orphan(planner, node);
}

void chain_remove_node(struct chain_planner *planner, struct chain_node *node)
{
	make_orphan(planner, node->child);
	detach_from_source(node);
	if (node->is_orphan)
		remove_orphan(planner, node);
	if (planner->joiner == node)
		end_catch_up(planner);
	TAILQ_REMOVE(&planner->nodes, node, entry);
}

void chain_end_input(struct chain_planner *planner)
{
	struct chain_node *node;

	planner->input_size = planner->read_bytes;
	TAILQ_FOREACH (node, &planner->nodes, entry)
		if (has_all_input(planner, node))
			detach_from_source(node);
}

void chain_update_progress(struct chain_planner *planner, struct chain_node *node,
			   const struct agent_progress *progress)
{
	node->progress = *progress;
	if (has_all_input(planner, node))
		detach_from_source(node);
	if (planner->joiner && (node == planner->joiner || !node->child))
		task_wake(&planner->task);
}

/* A child's first failure counts against both ends, and a later one only against the child. */
void chain_handle_feed_failure(struct chain_planner *planner, struct chain_node *parent,
			       enum feed_failure failure, const char *reason)
{
	struct chain_node *child = parent->child;

	log_event(planner->log, "%s: the feed from %s failed: %s", child->name, parent->name,
		  reason);
	if (failure == FEED_FAILURE_LINK)
		parent->outbound_failure_count += child->inbound_failure_count++ == 0;
	else if (parent->progress.start_offset <= child->feed.offset)
		parent->outbound_failure_count = MAX_FEED_FAILURES; /* its reports conflict */
	make_orphan(planner, child);
}

bool chain_has_orphans(const struct chain_planner *planner)
{
	return !TAILQ_EMPTY(&planner->orphans);
}

uint64_t chain_get_needed_offset(const struct chain_planner *planner)
{
	uint64_t offset = UINT64_MAX;
	const struct chain_node *node;

	TAILQ_FOREACH (node, &planner->nodes, entry)
		offset = MIN(offset, node->progress.received_bytes);
	return offset;
}
