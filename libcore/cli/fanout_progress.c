#include "cli/fanout_progress.h"

#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/terminal.h"

constexpr uint64_t BLOCKED_WRITE_NS = SECOND;

static const struct fanout_progress *get_progress(struct progress_summary *summary)
{
	return CONTAINER_OF(summary, struct fanout_progress, summary);
}

static bool is_slower(const struct fleet_host *host, const struct fleet_host *other)
{
	if (host->input_bytes != other->input_bytes)
		return host->input_bytes < other->input_bytes;
	return host->start_ns < other->start_ns;
}

static const struct fleet_host *find_slowest(const struct fanout_fleet *fleet,
					     enum fleet_host_state state)
{
	const struct fleet_host *slowest = nullptr;

	for (const struct fleet_host *host = fleet->hosts; host < fleet->hosts + fleet->host_count;
	     host++)
		if (host->state == state && (!slowest || is_slower(host, slowest)))
			slowest = host;
	return slowest;
}

static char *describe_hosts(struct progress_summary *summary)
{
	const struct fanout_fleet *fleet = get_progress(summary)->fleet;
	const struct fleet_host *slowest = find_slowest(fleet, HOST_LOGGING_IN);
	char *text = text_format("%zu/%zu connected, %zu done, %zu failed", fleet->connected_count,
				 fleet->host_count, fleet->state_counts[HOST_DONE],
				 fleet->state_counts[HOST_FAILED]);

	if (!slowest)
		slowest = find_slowest(fleet, HOST_RUNNING);
	if (slowest)
		text_append(&text, ", slowest %s", slowest->name);
	return text;
}

/* The bar is that of the running host that has the least input. */
static struct progress_bar get_bar(struct progress_summary *summary)
{
	const struct fanout_progress *progress = get_progress(summary);
	const struct fleet_host *slowest = find_slowest(progress->fleet, HOST_RUNNING);
	const struct fanout_input *input = progress->context->input;
	uint64_t write_start_ns =
		line_merger_get_write_start(progress->context->merger, STDOUT_FILENO);
	bool is_output_blocked = compute_deadline(write_start_ns, BLOCKED_WRITE_NS) <=
				 task_get_time(progress->program->main_task);

	return (struct progress_bar){
		.transferred_bytes = slowest ? slowest->input_bytes : 0,
		.total_bytes = slowest && input ? fanout_input_get_size(input) : SIZE_UNKNOWN,
		.wait_reason = is_output_blocked ? "the reader of stdout" : nullptr,
	};
}

static bool is_terminal_busy(struct progress_summary *summary)
{
	const struct fanout_progress *progress = get_progress(summary);
	struct process_tree tree = process_tree_create(false);

	process_tree_set_root(&tree, getpid());
	return !line_merger_is_idle(progress->context->merger, STDERR_FILENO) ||
	       (progress->fleet->state_counts[HOST_LOGGING_IN] > 0 && terminal_has_prompt(&tree));
}

static void log_hosts(struct progress_summary *summary)
{
	static const char *const state_names[HOST_STATE_COUNT] = {
		[HOST_QUEUED] = "queued",   [HOST_LOGGING_IN] = "logging in",
		[HOST_RUNNING] = "running", [HOST_DONE] = "done",
		[HOST_FAILED] = "failed",
	};
	const struct fanout_progress *progress = get_progress(summary);

	for (enum fleet_host_state state = HOST_QUEUED; state < HOST_STATE_COUNT; state++) {
		char *hosts = fanout_fleet_fold_hosts(progress->fleet, state);

		if (hosts[0])
			log_error(&progress->program->log, "%s: %s", state_names[state], hosts);
		free(hosts);
	}
}

void fanout_progress_init(struct fanout_progress *progress, struct program *program,
			  const struct fanout_fleet *fleet,
			  const struct fanout_session_context *context)
{
	*progress = (struct fanout_progress){
		.summary = { describe_hosts, get_bar, is_terminal_busy, log_hosts },
		.program = program,
		.fleet = fleet,
		.context = context,
	};
	progress_display_set_summary(program->progress, &progress->summary);
}
