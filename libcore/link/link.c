/* The life cycle of a link: handshake, timeouts, suspend and resume, shutdown and teardown. */
#include "link/link.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/units.h"
#include "link/dispatch.h"
#include "link/link_port.h"
#include "link/recv_stream.h"
#include "link/stream_scheduler.h"
#include "pipe/attempt.h"

/* How long a link tries to resume when only the BYE exchange is unfinished. */
constexpr uint64_t LINGER_TIMEOUT_NS = 5 * SECOND;
/* How long after losing its connection an interrupted link may redial to end its remote process. */
constexpr uint64_t FINAL_REDIAL_TIMEOUT_NS = 5 * SECOND;
/* A smaller transfer would be over before a subflow is established. */
constexpr uint64_t MIN_SUBFLOW_TRAFFIC_BYTES = 128 * KIB;

static const char PEER_RESTART_REASON[] = "peer restarted";

/* NONE --link_shut_down() or link_interrupt()--> DRAINING --last stream closed--> BYE_SENT */
enum shutdown_state { SHUTDOWN_NONE, SHUTDOWN_DRAINING, SHUTDOWN_BYE_SENT };

struct link {
	struct link_config config;
	struct task task;
	struct task *owner;
	enum link_state state;
	enum shutdown_state shutdown_state;
	char *reason;           /* why the link failed, or why it is not up */
	uint64_t down_since_ns; /* not reset by a connection with ACTIVITY_STALLED */
	bool has_final_redial_failed;
	bool is_failure_known_to_peer;
	bool has_bulk_traffic; /* of a parallel link: it has reached MIN_SUBFLOW_TRAFFIC_BYTES */
	bool has_missed_pipes; /* link_interrupt() came before all announced pipes were opened */

	/* Each layer uses only those before it. */
	struct handshake handshake;
	struct sequencer sequencer;
	struct liveness liveness;
	struct stream_table streams;
	struct stream_scheduler scheduler;
	struct link_port port;
};

static bool has_sent_bye(const struct link *link)
{
	return link->shutdown_state == SHUTDOWN_BYE_SENT;
}

/* Whether the link is shutting down and carries no pipe. */
static bool is_drained(const struct link *link)
{
	return link->shutdown_state != SHUTDOWN_NONE && link->streams.stream_count == 0;
}

/* Whether every pipe that the peer announced has been closed, so that its BYE adds nothing. */
static bool has_received_all_pipes(const struct link *link)
{
	uint32_t announced_count = link->handshake.peer.pipe_count;

	return announced_count > 0 && link->streams.recv.opened_count >= announced_count &&
	       link->streams.stream_count == 0 && link->config.role == ROLE_RECEIVER;
}

/* Without a BYE, the remote process of an interrupted link would wait for the --resume time. */
static bool needs_final_redial(const struct link *link)
{
	return link->config.starts_peer && link->handshake.peer_state == PEER_IDENTIFIED &&
	       !link->has_final_redial_failed &&
	       task_get_time(&link->task) - link->down_since_ns < FINAL_REDIAL_TIMEOUT_NS;
}

/* State transitions. */

static void set_state(struct link *link, enum link_state state)
{
	link->state = state;
	task_wake(link->owner);
}

static void set_reason(struct link *link, const char *reason)
{
	char *copy = reason ? text_copy(reason) : nullptr;

	free(link->reason);
	link->reason = copy;
}

static void detach_connection(struct link *link)
{
	subflow_set_destroy(link->sequencer.subflows);
	link->sequencer.subflows = nullptr;
	if (link->sequencer.connection)
		connection_detach_owner(link->sequencer.connection);
	link->sequencer.connection = nullptr;
	task_wake(link->owner);
}

/* Destroys the receive streams, and applies `close_send_stream` to the others. */
static void close_streams(struct link *link, const char *reason,
			  void (*close_send_stream)(struct send_stream *stream, const char *reason))
{
	struct stream_table *table = &link->streams;

	for (struct stream *next, *base = stream_table_get_next(table, nullptr); base;
	     base = next) {
		next = stream_table_get_next(table, base);
		if (base->direction == STREAM_RECV)
			recv_stream_destroy(base, reason);
		else
			close_send_stream(send_stream_from_base(base), reason);
	}
	sequencer_reset(&link->sequencer);
	table->send.opened_count = table->recv.opened_count = 0;
}

/* `error` is nullptr for a normal close. */
static void close_link(struct link *link, const char *error)
{
	if (link->state == LINK_CLOSED)
		return;
	if (!error && link->has_missed_pipes)
		error = link->streams.interrupt_reason;
	set_reason(link, error);
	close_streams(link, error ? link->reason : "link closed before the end of the pipe",
		      send_stream_abort);
	detach_connection(link);
	stream_scheduler_clear(&link->scheduler);
	switch_detach_port(&link->port.base);
	task_cancel(&link->task);
	set_state(link, LINK_CLOSED);
}

void link_fail(struct link *link, const char *format, ...)
{
	char *reason = TEXT_FORMAT_VARARGS(format);

	close_link(link, reason);
	free(reason);
}

/* `flags` are those of the REFUSE frame. */
static void refuse_peer(struct link *link, uint8_t flags, const char *reason)
{
	struct connection *connection = link->sequencer.connection;

	if (link->state == LINK_CLOSED)
		return;
	set_reason(link, reason); /* `reason` may be freed with the connection */
	/* Two peers of the same role both detect that in the handshake. */
	link->is_failure_known_to_peer =
		link->state == LINK_UP ||
		(connection && connection->state == CONNECTION_ESTABLISHED &&
		 connection->peer_hello.role == link->config.role);
	if (link->state == LINK_UP) {
		connection_refuse_peer(connection, flags, link->reason);
		link->sequencer.connection = nullptr;
	}
	close_link(link, link->reason);
}

void link_refuse(struct link *link, const char *reason)
{
	refuse_peer(link, 0, reason);
}

void link_close_if_revoked(struct link *link)
{
	const struct principal *principal = link->handshake.principal;
	struct error *error = principal_check_revocation(principal);

	if (!error)
		return;
	bool may_start_new_link =
		principal->state == PRINCIPAL_CHANGED && !link->config.is_sole_link;

	refuse_peer(link, may_start_new_link ? FRAME_UNKNOWN_LINK : 0, error->message);
	free(error);
}

static void set_pipes_suspended(struct link *link, bool is_suspended)
{
	for (struct stream *base = nullptr; (base = stream_table_get_next(&link->streams, base));)
		if (base->direction == STREAM_RECV)
			pipe_set_suspended(base->pipe, is_suspended);
}

/* Drops the connection, and waits for another. */
static void suspend_link(struct link *link, const char *reason)
{
	if (link->state == LINK_UP) {
		log_notice(link->config.log, "%s: %s; waiting to resume", link->config.label,
			   reason);
		liveness_mark_down(&link->liveness);
		if (link->liveness.activity != ACTIVITY_STALLED)
			link->down_since_ns = task_get_time(&link->task);
		else
			reason = "connections are lost before they deliver a frame";
		set_state(link, LINK_SUSPENDED);
		set_pipes_suspended(link, true);
	}
	set_reason(link, reason);
	detach_connection(link);
}

/* The peer restarted: reopens the redeliverable pipes, and fails the others with `reason`. */
static void reset_for_new_peer(struct link *link, const char *reason)
{
	/* A relay creates a new link, so that its router treats the new peer as a new neighbour. */
	if (link->config.role == ROLE_RELAY) {
		close_link(link, reason);
		return;
	}
	suspend_link(link, reason);
	log_notice(link->config.log, "%s: %s; starting a new session", link->config.label,
		   link->reason);
	close_streams(link, link->reason, send_stream_restart);
	handshake_renew_identity(&link->handshake);
	liveness_reset_frame_count(&link->liveness);
	link->config.pipe_count = 0; /* unknown now: some pipes have failed or ended */
}

/* Continues an unfinished handshake. Returns whether the connection is ready for frames. */
static bool advance_handshake(struct link *link)
{
	struct connection *connection = link->sequencer.connection;
	struct handshake *handshake = &link->handshake;

	if (link->state == LINK_UP &&
	    (connection->state == CONNECTION_ESTABLISHED || connection_is_write_only(connection)))
		return true;
	if (!handshake_advance(handshake, connection, link->sequencer.received_count))
		return false;
	if (!connection_is_write_only(connection))
		sequencer_resume(&link->sequencer);
	if (connection->error != CONNECTION_OK)
		return false;
	if (handshake->is_parallel && handshake->is_two_way && handshake->peer.reorder_bytes > 0)
		link->sequencer.subflows = subflow_set_create(
			connection, &link->task, &link->sequencer.bdp, link->config.memory_budget);
	if (link->state == LINK_SUSPENDED)
		log_notice(link->config.log, "%s: reconnected", link->config.label);
	else if (handshake->is_two_way)
		log_event(link->config.log, "%s: linked to %s", link->config.label,
			  handshake->peer_name);
	set_reason(link, nullptr);
	liveness_mark_up(&link->liveness, link->state == LINK_STARTING);
	set_state(link, LINK_UP);
	set_pipes_suspended(link, false);
	link_port_attach(&link->port);
	return true;
}

/* Connection errors. */

static bool can_reconnect(const struct link *link)
{
	if (link->config.is_initiator && link->state == LINK_STARTING) {
		if (!link->config.is_single_attempt)
			return true;
		if (link->handshake.peer_state == PEER_UNSEEN)
			return false;
	}
	return link_is_resumable(link);
}

/* Whether the error of `connection` comes after all data and results have been exchanged. */
static bool is_disconnect_harmless(const struct link *link, const struct connection *connection)
{
	if (connection_is_clean_eof(connection))
		return true;
	if (connection->error == CONNECTION_LOST && can_reconnect(link))
		return false; /* the peer may be missing the last frames */
	return (has_sent_bye(link) && link->handshake.is_two_way) ||
	       (has_received_all_pipes(link) && connection->error == CONNECTION_UNKNOWN_LINK);
}

static void handle_connection_loss(struct link *link, const struct connection *connection)
{
	const char *message = connection->error_message;
	bool is_misconfigured =
		connection->is_command_invalid && link->handshake.peer_state == PEER_UNSEEN;

	if (can_reconnect(link) && !is_misconfigured) {
		if (link->state == LINK_SUSPENDED && link->streams.interrupt_reason)
			link->has_final_redial_failed = true;
		if (link->state == LINK_STARTING)
			link_handle_connect_error(link, message);
		suspend_link(link, message);
	} else if (link->state == LINK_UP && !link->handshake.is_two_way &&
		   !connection_is_write_only(connection)) {
		link_fail(link, "stream is truncated: %s", message);
	} else if (connection->eof_reason && link->config.disconnect_error) {
		close_link(link, link->config.disconnect_error);
	} else if (link->state == LINK_UP && link->handshake.is_two_way && connection->eof_reason) {
		link_fail(link, "the link was lost: %s%s", message,
			  link->config.is_initiator ? " (--resume would reconnect)" : "");
	} else {
		close_link(link, message);
	}
}

static void handle_connection_error(struct link *link, const struct connection *connection)
{
	if (is_disconnect_harmless(link, connection))
		close_link(link, nullptr);
	else if (connection->error == CONNECTION_LOST)
		handle_connection_loss(link, connection);
	else if (connection->error == CONNECTION_REJECTED)
		link_refuse(link, connection->error_message);
	else if (link->config.is_initiator && link_is_resumable(link)) /* CONNECTION_UNKNOWN_LINK */
		reset_for_new_peer(link, link->state == LINK_UP ? connection->error_message
								: PEER_RESTART_REASON);
	else
		close_link(link, connection->error_message);
}

void link_handle_connect_error(struct link *link, const char *reason)
{
	if (has_sent_bye(link)) {
		close_link(link, nullptr);
	} else if (link->config.is_single_attempt && link->handshake.peer_state == PEER_UNSEEN) {
		close_link(link, reason);
	} else {
		if (!link->reason)
			log_notice(link->config.log, "%s: %s; trying again", link->config.label,
				   reason);
		set_reason(link, reason);
	}
}

/* Shutdown. */

static void send_bye(struct link *link)
{
	const struct stream_table *table = &link->streams;
	struct frame_header header = { .type = FRAME_BYE, .offset = table->send.opened_count };

	sequencer_retire_subflows(&link->sequencer);
	sequencer_send_reason(&link->sequencer, header,
			      table->interrupt_reason ? table->interrupt_reason : "");
}

/*
 * A normal close would let both ends of a sole link exit 0, although one knows nothing of the pipes
 * that were denied. So it ends with REFUSE. Returns whether it has set that error.
 */
static bool refuse_if_denied(struct link *link)
{
	struct error *error = link->config.is_sole_link
				      ? access_summarize_denials(&link->streams.access)
				      : nullptr;

	if (!error)
		return false;
	connection_set_error(link->sequencer.connection, CONNECTION_REJECTED, "%s", error->message);
	free(error);
	return true;
}

/*
 * Whether the link outlives the peer, which has sent a BYE with `reason`. A peer that was
 * interrupted gives a reason, except for a sender. One that forwards ports ends in no other way.
 */
static bool should_await_restart(const struct link *link, const char *reason)
{
	const struct link_config *config = &link->config;
	const struct hello *peer = &link->handshake.peer;

	if (!config->is_initiator || !link_is_resumable(link))
		return false;
	if (!reason[0])
		return peer->role == ROLE_SENDER && peer->forwarding.operand_checksum != 0;
	return config->role != ROLE_RECEIVER || peer->role == ROLE_RELAY ||
	       config->forwarding.operand_checksum != 0;
}

static void handle_bye(struct link *link, const struct bye *bye)
{
	const char *reason = bye->strings.reason;
	uint64_t received_count = link->streams.recv.opened_count;
	bool needs_reply = link->handshake.is_two_way && !has_sent_bye(link);
	bool is_premature = needs_reply && !is_drained(link);

	if (needs_reply && refuse_if_denied(link)) {
		task_wake(&link->task);
		return;
	}
	if (needs_reply)
		send_bye(link);
	if (is_premature && should_await_restart(link, reason)) {
		reset_for_new_peer(link, reason[0] ? reason : "the sender was interrupted");
	} else if (is_premature && reason[0]) {
		close_link(link, reason);
	} else if (bye->opened_pipe_count != received_count) {
		link_fail(link,
			  "stream is damaged: %" PRIu64 " OPEN frames lost (BYE counts %" PRIu64
			  ", received %" PRIu64 ")",
			  bye->opened_pipe_count - received_count, bye->opened_pipe_count,
			  received_count);
	} else if (link->handshake.is_two_way || reason[0]) {
		close_link(link, link->handshake.is_two_way ? nullptr : reason);
	} else {
		close_streams(link, "stream is damaged: END frame lost", send_stream_abort);
		connection_expect_next_link(link->sequencer.connection);
		task_wake(&link->task);
	}
}

void link_shut_down(struct link *link)
{
	if (link->shutdown_state != SHUTDOWN_NONE)
		return;
	link->shutdown_state = SHUTDOWN_DRAINING;
	task_wake(&link->task);
}

void link_interrupt(struct link *link, const char *reason)
{
	struct stream_table *streams = &link->streams;

	if (!streams->interrupt_reason) {
		streams->interrupt_reason = text_copy(reason);
		link->has_missed_pipes =
			link->config.role == ROLE_RECEIVER &&
			streams->recv.opened_count < link->handshake.peer.pipe_count;
	}
	link_shut_down(link);
	task_wake(&link->task);
}

/* Timers. */

static uint64_t get_heartbeat_interval_ns(const struct link *link)
{
	/* Nothing may follow the BYE of a one-way link. */
	return has_sent_bye(link) && !link->handshake.is_two_way
		       ? NEVER
		       : liveness_get_heartbeat_interval_ns(&link->liveness);
}

/* Whether `timeout_ns` has passed since `start_ns`. If not, sets the link's timer for it. */
static bool poll_timeout(struct link *link, uint64_t start_ns, uint64_t timeout_ns)
{
	return task_poll_deadline(&link->task, compute_deadline(start_ns, timeout_ns));
}

static void fail_with_timeout(struct link *link, uint64_t timeout_ns, const char *option)
{
	struct connection *connection = link->sequencer.connection;
	const char *cause = "no response from peer";

	/* A connection that is still in its handshake may substitute a more specific cause. */
	if (connection) {
		connection_set_error(connection, CONNECTION_LOST, "%s", cause);
		cause = connection->error_message;
	}
	link_fail(link, "%s; timed out after %s (%s)", link->reason ? link->reason : cause,
		  units_format_duration(timeout_ns).text, option);
}

/* Whether the link has pipes, and their sender could continue all of them on a new link. */
static bool can_redeliver_all_pipes(struct link *link)
{
	struct attempt_reference reference;

	for (struct stream *base = nullptr; (base = stream_table_get_next(&link->streams, base));) {
		const struct pipe *pipe = base->pipe;

		if (base->direction != STREAM_RECV ||
		    !((pipe->needs_durability && pipe->reports_durability) ||
		      attempt_get_reference(pipe->info, &reference)))
			return false;
	}
	return link->streams.stream_count > 0;
}

/*
 * A sender that is killed under --resume=forever would leave a suspended link for ever. One that is
 * alive after all starts a new link, and redelivers its messages.
 */
static bool poll_sender_absence(struct link *link)
{
	return link->state == LINK_SUSPENDED && !link->config.is_initiator &&
	       !link->config.is_sole_link && link->handshake.peer.role == ROLE_SENDER &&
	       link->handshake.resume_timeout_ns == NEVER &&
	       poll_timeout(link, link->down_since_ns, DEFAULT_ABSENCE_TIMEOUT_NS) &&
	       can_redeliver_all_pipes(link);
}

/* Closes a link that has been in LINK_STARTING or LINK_SUSPENDED for too long. */
static void enforce_connect_timeout(struct link *link)
{
	enum peer_state peer_state = link->handshake.peer_state;
	const char *interrupt_reason = link->streams.interrupt_reason;
	bool is_resuming = link->state == LINK_SUSPENDED ||
			   (peer_state != PEER_UNSEEN && link_is_resumable(link));
	uint64_t timeout_ns = NEVER;

	if (is_resuming)
		timeout_ns = link->handshake.resume_timeout_ns;
	else if (link->config.is_initiator && link->config.role != ROLE_RELAY)
		timeout_ns = link->config.limits->timeout_ns;
	/* A first connection has at least --timeout, however short the --resume time is. */
	if (!is_resuming && link_is_resumable(link) &&
	    link->handshake.resume_timeout_ns > timeout_ns) {
		timeout_ns = link->handshake.resume_timeout_ns;
		is_resuming = true;
	}
	if (poll_sender_absence(link))
		timeout_ns = DEFAULT_ABSENCE_TIMEOUT_NS;
	if (has_sent_bye(link))
		timeout_ns = MIN(timeout_ns, LINGER_TIMEOUT_NS);
	if (interrupt_reason ||
	    (link->state == LINK_SUSPENDED && peer_state != PEER_IDENTIFIED && is_drained(link)))
		timeout_ns = needs_final_redial(link) ? FINAL_REDIAL_TIMEOUT_NS : 0;
	if (!poll_timeout(link, link->down_since_ns, timeout_ns))
		return;
	if (has_sent_bye(link) || has_received_all_pipes(link) ||
	    ((timeout_ns == 0 || interrupt_reason) && link->streams.stream_count == 0))
		close_link(link, nullptr);
	else if (interrupt_reason)
		close_link(link, interrupt_reason);
	else
		fail_with_timeout(link, timeout_ns, is_resuming ? "--resume" : "--timeout");
}

void link_restart_handshake_timeout(struct link *link)
{
	struct connection *connection = link->sequencer.connection;

	link->down_since_ns = task_get_time(&link->task);
	if (connection)
		connection->last_read_ns = connection->last_write_ns = link->down_since_ns;
}

/* Subflows. */

bool link_add_subflow(struct link *link, struct connection *connection)
{
	struct subflow_set *set = link->sequencer.subflows;

	if (!set || set->count == MAX_SUBFLOWS)
		connection_set_error(connection, CONNECTION_REJECTED,
				     "the link accepts no further connection");
	if (!set || !handshake_advance_subflow(&link->handshake, connection))
		return false;
	subflow_set_add(set, connection);
	log_event(link->config.log, "%s: added a connection; %zu in use", link->config.label,
		  set->count);
	return true;
}

/* The failure of a subflow other than the primary costs only a retransmission. */
static void supervise_subflows(struct link *link, struct subflow_set *set)
{
	const struct subflow *stalled;

	for (size_t i = set->count - 1; i > 0; i--) {
		struct connection *connection = set->subflows[i]->connection;

		liveness_enforce_timeouts(&link->liveness, connection);
		if (connection->error == CONNECTION_OK)
			continue;
		log_event(link->config.log, "%s: lost one of %zu connections: %s",
			  link->config.label, set->count, connection->error_message);
		sequencer_reassign_frames(&link->sequencer, set->subflows[i]);
		subflow_set_remove(set, i);
		task_wake(link->owner);
		task_wake(&link->task);
	}
	while ((stalled = subflow_set_poll_stalled(set)))
		sequencer_reassign_frames(&link->sequencer, stalled);
	if (!link->has_bulk_traffic && set->traffic_bytes >= MIN_SUBFLOW_TRAFFIC_BYTES) {
		link->has_bulk_traffic = true;
		task_wake(link->owner);
	}
}

/* The task. */

static void send_frames(struct link *link)
{
	struct sequencer *sequencer = &link->sequencer;

	if (sequencer->subflows)
		sequencer->subflows->is_interactive = sequencer_is_in_latency_mode(sequencer);
	stream_scheduler_send_frames(&link->scheduler);
	if (is_drained(link) && link_port_can_send(&link->port) && !refuse_if_denied(link)) {
		link->shutdown_state = SHUTDOWN_BYE_SENT;
		link->port.is_closed = true;
		send_bye(link);
		task_wake(link->owner); /* it cancels the subflows that it is dialing */
	}
	if (sequencer->subflows)
		supervise_subflows(link, sequencer->subflows);
	sequencer_flush_ack(sequencer, get_heartbeat_interval_ns(link));
	/* Queued output already shows the peer that this side is alive. */
	if (sequencer->connection->output.size == 0 &&
	    poll_timeout(link, sequencer->last_send_ns, get_heartbeat_interval_ns(link))) {
		FRAME_FIELDS(fields);

		send_stream_encode_heartbeat(&link->streams, &fields);
		sequencer_send_ack(sequencer, 0, &fields);
	}
	stream_scheduler_meter_unpaced(&link->scheduler);
}

/* Whether a one-way link has nothing left to write, or no pipe left to read for. */
static bool is_one_way_complete(const struct link *link, const struct connection *connection)
{
	if (connection_is_write_only(connection))
		return has_sent_bye(link) && connection->output.size == 0;
	return link->streams.recv.has_failed_sink && has_received_all_pipes(link);
}

static void process_connection(struct link *link, struct connection *connection)
{
	struct stream_table *table = &link->streams;
	struct bye bye;

	liveness_detect_local_stop(&link->liveness);
	if (advance_handshake(link)) {
		/* Paused input may be waiting for sinks that have caught up since. */
		if (!link->handshake.is_two_way)
			stream_scheduler_process_pending(&link->scheduler);
		if (!connection_is_write_only(connection) &&
		    dispatch_frames(table, &link->port.base, &bye)) {
			handle_bye(link, &bye);
			return;
		}
		liveness_record_activity(&link->liveness);
		if (connection->error == CONNECTION_OK)
			send_frames(link);
	}
	liveness_enforce_timeouts(&link->liveness, connection);
	if (connection->error != CONNECTION_OK)
		handle_connection_error(link, connection);
	else if (is_one_way_complete(link, connection))
		close_link(link, nullptr);
	else if (table->interrupt_reason && !connection_is_write_only(connection) &&
		 !connection_is_two_way(connection))
		close_link(link, table->interrupt_reason);
}

static void run_link_task(struct task *task)
{
	struct link *link = CONTAINER_OF(task, struct link, task);

	if (link->sequencer.connection)
		process_connection(link, link->sequencer.connection);
	if (link->state == LINK_STARTING || link->state == LINK_SUSPENDED)
		enforce_connect_timeout(link);
}

struct link *link_create(const struct link_config *config, struct task *owner)
{
	struct link *link = NEW(struct link);

	link->config = *config;
	link->owner = owner;
	link->down_since_ns = task_get_time(owner);
	task_init(&link->task, owner->scheduler, run_link_task);
	handshake_init(&link->handshake, &link->config);
	sequencer_init(&link->sequencer, &link->handshake, &link->task);
	liveness_init(&link->liveness, &link->sequencer);
	stream_table_init(&link->streams, &link->sequencer);
	stream_scheduler_init(&link->scheduler, &link->streams);
	link_port_init(&link->port, &link->streams);
	task_wake(&link->task);
	return link;
}

void link_destroy(struct link *link)
{
	link->owner = nullptr;
	close_link(link, "link closed locally");
	task_cancel(&link->task);
	stream_table_clear(&link->streams);
	handshake_clear(&link->handshake);
	free(link->reason);
	explicit_bzero(link, sizeof(*link));
	free(link);
}

void link_attach_connection(struct link *link, struct connection *connection)
{
	link->sequencer.connection = connection;
	liveness_attach_connection(&link->liveness, connection);
	connection_attach_owner(connection, &link->task);
	/* Synchronously, so that link_get_id() is valid before the next connection is matched. */
	advance_handshake(link);
}

bool link_resume(struct link *link, struct connection *connection)
{
	if (link->state == LINK_CLOSED || !handshake_is_proof_valid(&link->handshake, connection)) {
		connection_refuse_peer(connection, 0, "invalid resume proof");
		return false;
	}
	if (link->sequencer.connection)
		connection_set_error(link->sequencer.connection, CONNECTION_LOST, "replaced");
	suspend_link(link, "peer opened a new connection");
	link_attach_connection(link, connection);
	return true;
}

/* Without --id a restarted program has a new id, but one that forwards ports is recognizable. */
static bool is_same_forwarder(const struct hello *previous, const struct hello *hello)
{
	return hello->forwarding.operand_checksum != 0 &&
	       hello->forwarding.operand_checksum == previous->forwarding.operand_checksum &&
	       hello->role == previous->role && strcmp(hello->node.name, previous->node.name) == 0;
}

bool link_replace_peer(struct link *link, struct connection *connection)
{
	const struct hello *previous = &link->handshake.peer, *hello = &connection->peer_hello;
	bool is_relay = link->config.role == ROLE_RELAY;

	if (link->state != LINK_SUSPENDED || link->config.is_initiator ||
	    link->sequencer.connection || has_sent_bye(link) || !connection_is_two_way(connection))
		return false;
	if (!is_same_forwarder(previous, hello) &&
	    (is_relay || !id_is_equal(&hello->node.id, &previous->node.id)))
		return false;
	reset_for_new_peer(link, PEER_RESTART_REASON);
	if (is_relay)
		return false;
	link_attach_connection(link, connection);
	return true;
}

enum link_state link_get_state(const struct link *link)
{
	return link->state;
}

const char *link_get_error(const struct link *link)
{
	return link->state == LINK_CLOSED ? link->reason : nullptr;
}

const struct hello *link_get_peer(const struct link *link)
{
	return &link->handshake.peer;
}

const struct principal *link_get_principal(const struct link *link)
{
	return link->handshake.principal;
}

struct port *link_get_port(struct link *link)
{
	return &link->port.base;
}

struct id link_get_id(const struct link *link)
{
	const struct handshake *handshake = &link->handshake;
	bool has_id = handshake->generation > 0 && handshake_has_identity(handshake);

	return has_id && link->state != LINK_CLOSED ? handshake->link_id : (struct id){};
}

struct link_counters link_get_counters(const struct link *link)
{
	return (struct link_counters){ link->sequencer.sent_count, link->sequencer.acked_count,
				       link->streams.send.redelivery_budget.used_bytes };
}

uint64_t link_get_progress_time(const struct link *link)
{
	return link->liveness.progress_ns;
}

bool link_is_peer_unresponsive(const struct link *link)
{
	if (link->state != LINK_UP || !link->handshake.is_two_way)
		return link->state == LINK_SUSPENDED ||
		       (link->state == LINK_STARTING && link->reason);
	return liveness_is_heartbeat_overdue(&link->liveness);
}

enum connection_activity link_get_activity(const struct link *link)
{
	return link->liveness.activity;
}

bool link_is_two_way(const struct link *link)
{
	return link->handshake.is_two_way;
}

bool link_needs_connection(const struct link *link)
{
	return !link->sequencer.connection && link->state != LINK_CLOSED &&
	       (!link->streams.interrupt_reason || needs_final_redial(link));
}

bool link_is_resumable(const struct link *link)
{
	return link->handshake.resume_timeout_ns > 0 && link->state != LINK_CLOSED;
}

bool link_is_parallel(const struct link *link)
{
	return link->sequencer.subflows != nullptr;
}

bool link_needs_subflows(const struct link *link)
{
	return link_is_parallel(link) && link->has_bulk_traffic && !has_sent_bye(link);
}

uint64_t link_get_rtt_ns(const struct link *link)
{
	return bdp_estimator_get_rtt_ns(&link->sequencer.bdp);
}

size_t link_count_connections(const struct link *link)
{
	return link->sequencer.subflows->count;
}

bool link_peer_prints_failures(const struct link *link)
{
	if (!link->liveness.peer_shares_stderr)
		return false;
	if (link->state == LINK_CLOSED)
		return link->is_failure_known_to_peer;
	return link->state == LINK_UP && link->handshake.peer.role != ROLE_RELAY;
}
