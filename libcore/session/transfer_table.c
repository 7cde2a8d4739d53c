#include "session/transfer_table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "session/machine_count.h"

constexpr uint64_t MAX_LOGGED_BURST_FAILURES = 5;
constexpr uint64_t FAILURE_BURST_DURATION_NS = 2 * SECOND;

void transfer_table_init(struct transfer_table *table, struct scheduler *scheduler, struct log *log)
{
	*table = (struct transfer_table){ .scheduler = scheduler, .log = log };
	TAILQ_INIT(&table->active);
}

void transfer_table_add(struct transfer_table *table, struct transfer *transfer,
			const struct pipe *pipe, const struct result_tracker *results)
{
	*transfer = (struct transfer){ .pipe = pipe,
				       .results = results,
				       .start_ns = table->scheduler->now_ns,
				       .data_start_ns = table->scheduler->now_ns,
				       .first_end_ns = NEVER,
				       .wait_reason = WAIT_REASON_NONE,
				       .direction = results ? TRANSFER_SEND : TRANSFER_RECEIVE };
	TAILQ_INSERT_TAIL(&table->active, transfer, entry);
	table->active_count++;
}

void transfer_update_status(struct transfer *transfer, enum wait_reason wait_reason,
			    uint64_t now_ns)
{
	transfer->wait_reason = wait_reason;
	if (transfer->pipe && transfer->pipe->dequeued.bytes != transfer->progress_bytes) {
		transfer->progress_bytes = transfer->pipe->dequeued.bytes;
		transfer->progress_ns = now_ns;
	}
}

uint32_t transfer_count_confirmed(const struct transfer *transfer)
{
	if (transfer->pipe->passes.route == GROUP_ROUTE_NONE)
		return transfer->results->state_counts[SUBSCRIBER_CONFIRMED];
	return machine_count_compute(transfer->results, transfer->first_end_ns, MACHINES_CONFIRMED);
}

uint32_t transfer_count_present(const struct transfer *transfer)
{
	if (transfer->pipe->passes.route == GROUP_ROUTE_NONE)
		return result_tracker_count_joined(transfer->results);
	return machine_count_compute(transfer->results, transfer->first_end_ns, MACHINES_PRESENT);
}

void transfer_table_record_outcome(struct transfer_table *table, const struct transfer *transfer,
				   struct transfer_outcome outcome)
{
	outcome.info = transfer->pipe->info;
	if (outcome.bytes >= transfer->pipe->seek->position)
		outcome.bytes += pipe_get_skipped_bytes(transfer->pipe);
	outcome.duration_ns = table->scheduler->now_ns - transfer->start_ns;
	if (table->observer && !table->is_delegated)
		table->observer->record_outcome(table->observer, &outcome);
}

/* Whether the peer has reported the failure of `transfer`, or will be sent it as a result. */
static bool is_failure_known_to_peer(const struct transfer *transfer)
{
	if (transfer->direction == TRANSFER_SEND)
		return transfer->results->state_counts[SUBSCRIBER_FAILED] > 0;
	return pipe_info_is_acknowledged(transfer->pipe->info);
}

void transfer_table_end_failure_burst(struct transfer_table *table)
{
	struct failure_burst *burst = &table->failure_burst;

	if (burst->pipe_count > MAX_LOGGED_BURST_FAILURES) {
		uint64_t omitted_count = burst->pipe_count - MAX_LOGGED_BURST_FAILURES;

		log_error(table->log, "and %" PRIu64 " more pipe%s: %s (-v lists each)",
			  omitted_count, omitted_count > 1 ? "s" : "", burst->error);
	}
	burst->pipe_count = 0;
}

void transfer_table_poll_failure_burst(struct transfer_table *table)
{
	if (table->failure_burst.pipe_count > MAX_LOGGED_BURST_FAILURES &&
	    task_poll_deadline(table->idle_task, table->failure_burst.end_ns))
		transfer_table_end_failure_burst(table);
}

/* Whether `error` says nothing about `pipe` itself: its sender stopped, or never started it. */
static bool is_collateral_failure(const struct pipe *pipe, const char *error)
{
	return pipe->state == PIPE_ABORTED &&
	       (pipe->written.bytes == 0 || strcmp(error, SENDER_INTERRUPTED) == 0);
}

/* Adds a failure to the burst, or starts another. Returns whether its log line is omitted. */
static bool add_to_failure_burst(struct transfer_table *table, const char *error)
{
	struct failure_burst *burst = &table->failure_burst;
	uint64_t now_ns = table->scheduler->now_ns;

	/* An error that `burst->error` truncates never matches, so it is always logged. */
	if (now_ns >= burst->end_ns || strcmp(error, burst->error) != 0) {
		transfer_table_end_failure_burst(table);
		strlcpy(burst->error, error, sizeof(burst->error));
		burst->end_ns = now_ns + FAILURE_BURST_DURATION_NS;
	}
	if (burst->pipe_count++ == MAX_LOGGED_BURST_FAILURES)
		task_wake(table->idle_task);
	return burst->pipe_count > MAX_LOGGED_BURST_FAILURES;
}

static void report_pipe_failure(struct transfer_table *table, const struct pipe *pipe,
				const char *error)
{
	if (table->log->level < LOG_LEVEL_EVENT && is_collateral_failure(pipe, error) &&
	    add_to_failure_burst(table, error))
		table->error_count++;
	else if (pipe->needs_durability) /* a collector of logs gets one name from many nodes */
		transfer_table_report_error(table, "%s: %s (from %s)", pipe->info->name, error,
					    pipe->info->origin.name);
	else
		transfer_table_report_error(table, "%s: %s", pipe->info->name, error);
}

void transfer_table_remove(struct transfer_table *table, struct transfer *transfer,
			   const char *error)
{
	const struct pipe *pipe = transfer->pipe;
	bool is_printed_by_peer = table->peer_prints_failures && is_failure_known_to_peer(transfer);

	if (table->is_delegated)
		error = nullptr;
	if (error && pipe->info->is_duplex && is_printed_by_peer)
		log_event(table->log, "%s: a connection failed: %s", pipe->info->name, error);
	else if (error && pipe->info->is_duplex)
		log_notice(table->log, "%s: a connection failed: %s", pipe->info->name, error);
	else if (error && is_printed_by_peer)
		transfer_table_add_peer_printed_failure(table, pipe->info->name, error);
	else if (error)
		report_pipe_failure(table, pipe, error);
	else if (pipe->state == PIPE_ENDED && table->log->level >= LOG_LEVEL_EVENT)
		log_event(
			table->log, "%s: ended, %s", pipe->info->name,
			units_format_size(pipe->written.bytes + pipe_get_skipped_bytes(pipe)).text);
	if (!error && pipe->state == PIPE_ENDED && pipe->status > 0)
		table->command_status = pipe->status;
	table->ended_count++;
	table->ended_bytes += pipe->dequeued.bytes;
	table->ended_skipped_bytes += pipe_get_skipped_bytes(pipe);
	TAILQ_REMOVE(&table->active, transfer, entry);
	if (--table->active_count == 0)
		task_wake(table->idle_task);
}

void transfer_table_count_confirmations(struct transfer_table *table, uint32_t receiver_count)
{
	struct confirmation_counts *counts = &table->confirmations;

	if (receiver_count == 0)
		return;
	if (counts->pipe_count++ == 0 || receiver_count < counts->min_receiver_count)
		counts->min_receiver_count = receiver_count;
	counts->max_receiver_count = MAX(counts->max_receiver_count, receiver_count);
}

void transfer_table_log_confirmations(const struct transfer_table *table)
{
	const struct confirmation_counts *counts = &table->confirmations;

	if (counts->pipe_count == 0)
		return;
	char *range = text_format("%" PRIu32, counts->min_receiver_count);

	if (counts->max_receiver_count > counts->min_receiver_count)
		text_append(&range, " to %" PRIu32, counts->max_receiver_count);
	log_notice(table->log, "%s receiver%s confirmed %s%" PRIu64 " pipe%s", range,
		   counts->max_receiver_count > 1 ? "s" : "",
		   counts->pipe_count > 1 ? "each of " : "", counts->pipe_count,
		   counts->pipe_count > 1 ? "s" : "");
	free(range);
}

void transfer_table_mark_terminal_output(struct transfer_table *table)
{
	if (!table->has_terminal_output)
		task_wake(table->display_task);
	table->has_terminal_output = true;
}

void transfer_table_report_error(struct transfer_table *table, const char *format, ...)
{
	char *text = TEXT_FORMAT_VARARGS(format);

	log_error(table->log, "%s", text);
	free(text);
	table->error_count++;
}

void transfer_table_add_peer_printed_failure(struct transfer_table *table, const char *subject,
					     const char *error)
{
	log_event(table->log, "%s: %s", subject, error);
	table->error_count++;
}

void transfer_table_retract_failures(struct transfer_table *table, const char *name,
				     uint64_t failure_count)
{
	log_notice(table->log, "%s: sent again, and now complete", name);
	table->error_count -= failure_count;
}

int transfer_table_get_exit_status(const struct transfer_table *table)
{
	return table->error_count > 0 ? EXIT_FAILURE : table->command_status;
}
