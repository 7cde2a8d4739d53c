#include "cli/progress_stats.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/units.h"

/* A pipe without progress for this long has no rate, and so no remaining time. */
constexpr uint64_t MAX_RATE_AGE_NS = 2 * SECOND;

static const char RATE_REASON[] = "the rate limit (--rate)";

static const char *get_peer_reason(const struct options *options)
{
	if (options->link_count == 0)
		return "the group";
	return options->links->kind == LINK_LISTEN ? "the peer to connect" : "the peer to respond";
}

static const char *get_transport_reason(const struct options *options)
{
	if (options->link_count == 0)
		return "the network";
	return options->links->kind == LINK_TO_STDOUT ? "the reader of stdout" : "the link";
}

bool progress_stats_is_rate_limited(const struct progress_stats *stats)
{
	return rate_limiter_is_limiting(&stats->runtime->engine.rate_limiter);
}

static const char *get_idle_reason(const struct progress_stats *stats)
{
	if (progress_stats_is_rate_limited(stats))
		return RATE_REASON;
	if (stats->program == PROGRAM_RELAY)
		return nullptr;
	return stats->program & (PROGRAM_DEMUX | PROGRAM_RECV) ? "a sender" : "a connection";
}

static const char *get_wait_reason(const struct progress_stats *stats,
				   const struct transfer *transfer)
{
	static const char *const names[] = {
		[WAIT_REASON_NONE] = nullptr,
		[WAIT_REASON_SOURCE] = "the source",
		[WAIT_REASON_RECEIVERS] = "receivers to join",
		[WAIT_REASON_CREDIT] = "the receiver's sink",
		[WAIT_REASON_RESULT] = "confirmation",
		[WAIT_REASON_SENDER] = "the sender",
		[WAIT_REASON_SINK] = "the sink",
		[WAIT_REASON_SINK_LOCK] = "the lock of a shared sink",
		[WAIT_REASON_COMMIT] = "the sink to commit",
		[WAIT_REASON_DIGEST] = "the digest of the kept part",
	};

	if (transfer->wait_reason == WAIT_REASON_PATH && progress_stats_is_rate_limited(stats))
		return RATE_REASON;
	if (transfer->wait_reason == WAIT_REASON_SENDER && transfer->pipe->passes.is_awaited)
		return "a further pass";
	if ((transfer->wait_reason == WAIT_REASON_PATH ||
	     transfer->wait_reason == WAIT_REASON_SENDER) &&
	    transfer->pipe->is_window_limited)
		return "the connection's window, probably (try -P)";
	if (transfer->wait_reason == WAIT_REASON_PATH)
		return transfer->pipe->is_started ? get_transport_reason(stats->options)
						  : get_peer_reason(stats->options);
	return names[transfer->wait_reason];
}

static const char *get_unresponsive_peer(const struct progress_stats *stats)
{
	const struct transport *transport = stats->runtime->sinks.transport;

	return transport && transport->get_unresponsive_peer
		       ? transport->get_unresponsive_peer(transport)
		       : nullptr;
}

static uint64_t compute_rate(const struct transfer *transfer, uint64_t now_ns)
{
	if (now_ns - transfer->progress_ns >= MAX_RATE_AGE_NS)
		return 0;
	return (uint64_t)((double)transfer->pipe->dequeued.bytes * (double)SECOND /
			  (double)MAX(now_ns - transfer->data_start_ns, MILLISECOND));
}

static const char *get_slowest_name(const struct transfer *transfer)
{
	const struct pipe *pipe = transfer->pipe;

	if (!transfer->results)
		return nullptr;
	/* Relays do not say who limits a pipe, but an idle one waits for all that are pending. */
	if (pipe->passes.route == GROUP_ROUTE_REMOTE && pipe->is_started && pipe->passes.is_idle)
		return result_tracker_get_first_pending_name(transfer->results);
	return result_tracker_get_pending_name(transfer->results, &pipe->limiting_subscriber);
}

struct progress_bar progress_stats_get_pipe(const struct progress_stats *stats,
					    const struct transfer *transfer)
{
	const struct pipe *pipe = transfer->pipe;
	const char *slowest_name = get_slowest_name(transfer);
	bool is_slowest_silent = pipe->is_subscriber_silent &&
				 transfer->wait_reason != WAIT_REASON_SOURCE && slowest_name;

	return (struct progress_bar){
		.label = pipe->info->name,
		.transferred_bytes = pipe->dequeued.bytes + pipe_get_skipped_bytes(pipe),
		.total_bytes = pipe->info->size,
		.bytes_per_second = compute_rate(transfer, stats->runtime->loop.scheduler.now_ns),
		.joined_count = transfer->results ? transfer_count_present(transfer) : 0,
		.expected_count = transfer->results ? pipe->info->expected_count : 0,
		.slowest_receiver = is_slowest_silent ? nullptr : slowest_name,
		.wait_reason = get_wait_reason(stats, transfer),
		.unresponsive_peer =
			is_slowest_silent ? slowest_name : get_unresponsive_peer(stats),
	};
}

/* Prefers a pipe that is blocked to one that is only idle, which does not explain a stall. */
static const struct transfer *find_blocked_transfer(const struct transfer_table *transfers)
{
	const struct transfer *transfer;

	TAILQ_FOREACH (transfer, &transfers->active, entry)
		if (transfer->wait_reason != WAIT_REASON_SOURCE &&
		    transfer->wait_reason != WAIT_REASON_SENDER)
			return transfer;
	return TAILQ_FIRST(&transfers->active);
}

struct progress_bar progress_stats_get_total(const struct progress_stats *stats)
{
	const struct transfer_table *transfers = &stats->runtime->engine.transfers;
	const struct transfer *transfer = find_blocked_transfer(transfers);
	struct progress_bar bar = { .total_bytes = SIZE_UNKNOWN,
				    .wait_reason = get_idle_reason(stats),
				    .unresponsive_peer = get_unresponsive_peer(stats) };
	bool has_size = transfer && transfers->queued_count == 0;

	if (transfer)
		bar = progress_stats_get_pipe(stats, transfer);
	else if (!LIST_EMPTY(&stats->runtime->sinks.deliveries.active))
		bar.wait_reason = "the sender to start"; /* a pipe that we have joined */
	if (transfers->active_count == 1)
		return bar;
	bar.waiting_pipe = bar.label;
	bar.bytes_per_second = 0;
	bar.transferred_bytes = bar.total_bytes =
		transfers->ended_bytes + transfers->ended_skipped_bytes;
	TAILQ_FOREACH (transfer, &transfers->active, entry) {
		bar.transferred_bytes +=
			transfer->pipe->dequeued.bytes + pipe_get_skipped_bytes(transfer->pipe);
		bar.total_bytes += transfer->pipe->info->size;
		/* A receiver does not know how many more pipes will follow. */
		has_size = has_size && transfer->pipe->info->size != SIZE_UNKNOWN &&
			   (transfer->direction == TRANSFER_SEND || transfers->ended_count == 0);
	}
	if (!has_size)
		bar.total_bytes = SIZE_UNKNOWN;
	return bar;
}

char *progress_stats_format_label(const struct progress_stats *stats)
{
	const struct transfer_table *transfers = &stats->runtime->engine.transfers;
	uint64_t pipe_count =
		transfers->ended_count + transfers->active_count + transfers->queued_count;

	if (pipe_count == 0)
		return nullptr;
	if (transfers->active_count != 1 && transfers->ended_count == 0)
		return text_format("%" PRIu64 " pipes", pipe_count);
	if (transfers->active_count != 1)
		return text_format("%" PRIu64 "/%" PRIu64 " pipes", transfers->ended_count,
				   pipe_count);
	const char *name = TAILQ_FIRST(&transfers->active)->pipe->info->name;

	if (pipe_count == 1)
		return text_copy(name);
	return text_format("%s (%" PRIu64 "/%" PRIu64 ")", name, transfers->ended_count + 1,
			   pipe_count);
}
