#include "link/liveness.h"

#include "base/memory.h"
#include "base/units.h"

constexpr uint64_t ONE_WAY_HEARTBEAT_NS = 500 * MILLISECOND;
constexpr uint64_t MIN_HEARTBEAT_NS = 10 * MILLISECOND;
constexpr uint64_t HEARTBEATS_PER_TIMEOUT = 4;
/* Until then, the first frame of the peer may still be in transit. */
constexpr uint64_t MIN_IDLE_CONNECTION_NS = SECOND;

void liveness_init(struct liveness *liveness, const struct sequencer *sequencer)
{
	*liveness = (struct liveness){ .sequencer = sequencer, .up_since_ns = NEVER };
}

/* Activity. */

void liveness_attach_connection(struct liveness *liveness, const struct connection *connection)
{
	liveness->activity = ACTIVITY_NONE;
	liveness->peer_shares_stderr = connection->peer_preface.shares_stderr;
}

void liveness_mark_up(struct liveness *liveness, bool is_first)
{
	liveness->activity = is_first ? ACTIVITY_PROGRESS : ACTIVITY_STALLED;
	liveness->up_since_ns = task_get_time(liveness->sequencer->task);
}

static bool has_frames_in_transit(const struct sequencer *sequencer)
{
	return sequencer->sent_count > sequencer->acked_count ||
	       (sequencer->connection && sequencer->connection->scanner.buffered_bytes > 0);
}

void liveness_record_activity(struct liveness *liveness)
{
	const struct sequencer *sequencer = liveness->sequencer;
	uint64_t now_ns = task_get_time(sequencer->task);
	uint64_t frame_count = sequencer->acked_count + sequencer->received_count;

	if (frame_count > liveness->delivered_frame_count) {
		liveness->activity = ACTIVITY_PROGRESS;
		liveness->progress_ns = now_ns;
	} else if (now_ns - liveness->up_since_ns >= MIN_IDLE_CONNECTION_NS &&
		   !has_frames_in_transit(sequencer)) {
		liveness->activity = MAX(liveness->activity, ACTIVITY_IDLE);
	}
	liveness->delivered_frame_count = frame_count;
}

void liveness_mark_down(struct liveness *liveness)
{
	liveness_record_activity(liveness);
	if (!has_frames_in_transit(liveness->sequencer))
		liveness->activity = MAX(liveness->activity, ACTIVITY_IDLE);
	liveness->up_since_ns = NEVER;
}

void liveness_reset_frame_count(struct liveness *liveness)
{
	liveness->delivered_frame_count = 0;
}

/* Timeouts. */

static bool is_up(const struct liveness *liveness)
{
	return liveness->up_since_ns != NEVER;
}

/*
 * The remote process of --via cannot tell a stopped peer (Ctrl-Z also stops ssh) from a dead one.
 * Like any remote command, it leaves that to ssh, unless it can wait for a new connection instead.
 */
static uint64_t get_read_timeout_ns(const struct liveness *liveness,
				    const struct connection *connection)
{
	const struct handshake *handshake = liveness->sequencer->handshake;
	const struct link_config *config = handshake->config;
	bool is_remote_command = config->is_on_stdin && liveness->peer_shares_stderr &&
				 is_up(liveness) && handshake->resume_timeout_ns == 0;

	return connection_is_two_way(connection) && !is_remote_command
		       ? config->limits->timeout_ns
		       : config->limits->idle_timeout_ns;
}

/* Returns the timeout after which a remote process of --via drops the connection but runs on. */
static uint64_t get_remote_timeout_ns(const struct liveness *liveness)
{
	const struct handshake *handshake = liveness->sequencer->handshake;

	return handshake->config->starts_peer && is_up(liveness) && handshake->resume_timeout_ns > 0
		       ? handshake->peer.timeout_ns
		       : NEVER;
}

void liveness_detect_local_stop(struct liveness *liveness)
{
	const struct sequencer *sequencer = liveness->sequencer;
	struct connection *connection = sequencer->connection;
	uint64_t remote_timeout_ns = get_remote_timeout_ns(liveness);
	uint64_t timeout_ns = MIN(get_read_timeout_ns(liveness, connection), remote_timeout_ns);

	/* ssh would report no end of file, so a whole timeout would pass. */
	if (connection_is_two_way(connection) &&
	    stop_detector_poll(&liveness->stop_detector, sequencer->task, timeout_ns) &&
	    task_get_time(sequencer->task) - sequencer->last_send_ns >= remote_timeout_ns)
		connection_set_error(connection, CONNECTION_LOST,
				     "this process was stopped for over %s, the peer's --timeout",
				     units_format_duration(remote_timeout_ns).text);
}

/* Whether `timeout_ns` has passed since `start_ns` and since the latest stop. */
static bool poll_timeout(const struct liveness *liveness, uint64_t start_ns, uint64_t timeout_ns)
{
	return task_poll_deadline(
		liveness->sequencer->task,
		compute_deadline(MAX(start_ns, liveness->stop_detector.continued_ns), timeout_ns));
}

void liveness_enforce_timeouts(const struct liveness *liveness, struct connection *connection)
{
	uint64_t read_timeout_ns = get_read_timeout_ns(liveness, connection);
	uint64_t write_timeout_ns =
		liveness->sequencer->handshake->config->limits->block_out_timeout_ns;

	if (!connection_is_write_only(connection) && !connection->is_paused &&
	    poll_timeout(liveness, connection->last_read_ns, read_timeout_ns))
		connection_set_error(connection, CONNECTION_LOST,
				     "read from peer timed out after %s (--timeout)",
				     units_format_duration(read_timeout_ns).text);
	if (connection->output.size > 0 &&
	    poll_timeout(liveness, connection->last_write_ns, write_timeout_ns))
		connection_set_error(connection, CONNECTION_LOST,
				     "write to peer blocked for %s (--block-timeout)",
				     units_format_duration(write_timeout_ns).text);
}

/* Heartbeats. */

uint64_t liveness_get_heartbeat_interval_ns(const struct liveness *liveness)
{
	const struct handshake *handshake = liveness->sequencer->handshake;

	if (handshake->is_two_way && handshake->peer.timeout_ns != NEVER)
		return MAX(handshake->peer.timeout_ns / HEARTBEATS_PER_TIMEOUT, MIN_HEARTBEAT_NS);
	if (connection_is_write_only(liveness->sequencer->connection) &&
	    !handshake->config->is_file_output)
		return ONE_WAY_HEARTBEAT_NS;
	return NEVER;
}

bool liveness_is_heartbeat_overdue(const struct liveness *liveness)
{
	const struct sequencer *sequencer = liveness->sequencer;

	return task_get_time(sequencer->task) - sequencer->connection->last_read_ns >
	       sequencer->handshake->config->limits->timeout_ns / (HEARTBEATS_PER_TIMEOUT - 1);
}
