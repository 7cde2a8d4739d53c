#include "session/group_session.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/units.h"
#include "pipe/manifest_table.h"
#include "pipe/pattern.h"
#include "route/announcement.h"
#include "route/router.h"

/* After an interrupt, the time that the other members have to acknowledge our last records. */
constexpr uint64_t SHUTDOWN_TIMEOUT_NS = SECOND;
constexpr uint64_t SINK_POLL_INTERVAL_NS = 100 * MILLISECOND;

/*
 *   OPEN --shut_down--> CLOSING --group is idle--> LEFT
 *
 * After an interrupt, both lead to LEFT when the group is idle or `shutdown_deadline_ns` expires.
 * The idle timeout of a receiver leads from OPEN to TIMED_OUT.
 */
enum membership_state {
	MEMBERSHIP_OPEN,
	MEMBERSHIP_CLOSING,
	MEMBERSHIP_LEFT,
	MEMBERSHIP_TIMED_OUT,
};

struct group_session {
	struct transport transport;
	struct task task;
	struct task *owner;
	struct engine_context *engine;
	struct transport_config config;
	const char *label;
	struct group *group;
	struct neighbour *neighbour;    /* of a relay */
	struct dedup_cache dedup_cache; /* of a filter: two relays may offer the same pipe */
	struct slice *announcements;    /* of a receiver: one for each pattern, and a terminator */
	enum membership_state state;
	uint64_t idle_since_ns;        /* NEVER while the idle timeout does not run */
	uint64_t shutdown_deadline_ns; /* NEVER until an interrupt */
};

static struct group_session *get_session(struct transport *transport)
{
	return CONTAINER_OF(transport, struct group_session, transport);
}

static bool is_awaiting_sender(const struct group_session *session)
{
	return session->config.role == ROLE_RECEIVER && session->state == MEMBERSHIP_OPEN &&
	       session->engine->limits.idle_timeout_ns != NEVER &&
	       !group_is_receiving(session->group) &&
	       !(session->config.is_persistent && group_has_first_sender(session->group));
}

static void enforce_idle_timeout(struct group_session *session)
{
	struct engine_context *engine = session->engine;
	uint64_t now_ns = task_get_time(&session->task);
	uint64_t timeout_ns = engine->limits.idle_timeout_ns;
	uint64_t idle_since_ns = MIN(session->idle_since_ns, now_ns);

	session->idle_since_ns = NEVER;
	if (!is_awaiting_sender(session))
		return;
	/* A sink may still be writing, or a live sender may have further pipes for us. */
	if (engine->transfers.active_count > 0 ||
	    manifest_table_is_pending(engine->pipe_switch.manifests)) {
		task_wake_at(&session->task, now_ns + SINK_POLL_INTERVAL_NS);
		return;
	}
	session->idle_since_ns = idle_since_ns;
	if (!task_poll_deadline(&session->task, compute_deadline(idle_since_ns, timeout_ns)))
		return;
	session->state = MEMBERSHIP_TIMED_OUT;
	transfer_table_report_error(&engine->transfers,
				    "%s: no matching pipe started within %s (--timeout)",
				    session->label, units_format_duration(timeout_ns).text);
}

static bool is_done(struct transport *transport)
{
	return get_session(transport)->state >= MEMBERSHIP_LEFT;
}

static void group_session_run_task(struct task *task)
{
	struct group_session *session = CONTAINER_OF(task, struct group_session, task);
	bool is_leaving =
		session->state == MEMBERSHIP_CLOSING || session->shutdown_deadline_ns != NEVER;

	if (is_done(&session->transport))
		return;
	if (is_leaving && (group_is_idle(session->group) ||
			   task_poll_deadline(task, session->shutdown_deadline_ns)))
		session->state = MEMBERSHIP_LEFT;
	else
		enforce_idle_timeout(session);
	if (is_done(&session->transport)) {
		group_stop_joining(session->group);
		task_wake(session->owner);
	}
}

static void shut_down_session(struct transport *transport)
{
	struct group_session *session = get_session(transport);

	if (session->state != MEMBERSHIP_OPEN)
		return;
	session->state = MEMBERSHIP_CLOSING;
	group_stop_joining(session->group);
	task_wake(&session->task);
}

static void interrupt_session(struct transport *transport)
{
	struct group_session *session = get_session(transport);

	session->shutdown_deadline_ns = task_get_time(&session->task) + SHUTDOWN_TIMEOUT_NS;
	if (session->config.role == ROLE_RECEIVER)
		group_stop_joining(session->group);
	task_wake(&session->task);
}

static const char *get_close_reason(struct transport *transport)
{
	if (get_session(transport)->state == MEMBERSHIP_TIMED_OUT)
		return "timed out waiting for a sender";
	return is_done(transport) ? "this node has left the group" : nullptr;
}

static void log_counters(struct log *log, const struct group_counters *counters)
{
	if (counters->data_bytes > 0)
		log_event(log, "sent %s, and %s of repairs for %" PRIu64 " NACKs",
			  units_format_size(counters->data_bytes).text,
			  units_format_size(counters->repair_bytes).text, counters->nack_count);
	if (counters->recovered_count > 0)
		log_event(log, "recovered %" PRIu64 " lost datagrams from parity",
			  counters->recovered_count);
	if (counters->invalid_count + counters->auth_failure_count + counters->replayed_count > 0)
		log_event(log,
			  "ignored %" PRIu64 " invalid, %" PRIu64 " unauthenticated and %" PRIu64
			  " replayed datagrams",
			  counters->invalid_count, counters->auth_failure_count,
			  counters->replayed_count);
}

static void destroy_session(struct transport *transport, int)
{
	struct group_session *session = get_session(transport);

	log_counters(session->engine->log, group_get_counters(session->group));
	group_destroy(session->group);
	if (session->neighbour)
		router_remove_neighbour(session->neighbour);
	dedup_cache_clear(&session->dedup_cache);
	task_cancel(&session->task);
	for (size_t i = 0; session->announcements && i <= session->config.pattern_count; i++)
		slice_release(&session->announcements[i]);
	free(session->announcements);
	free(session);
}

static void configure_receiver(struct group_session *session, struct group_config *group_config)
{
	const struct transport_config *config = &session->config;

	session->announcements =
		announcement_encode_subscriptions(config->patterns, config->pattern_count);
	group_config->subscriptions =
		(struct local_subscriptions){ session->engine->node.id, session->announcements,
					      config->pattern_count + 1 };
	group_config->is_reply_only = true;
	group_config->is_single_sender = !config->is_persistent;
	for (size_t i = 0; i < config->pattern_count; i++)
		group_config->is_single_sender &= !pattern_is_literal(config->patterns[i]);
}

static void attach_group(struct group_session *session)
{
	struct port *port = group_get_port(session->group);

	if (session->config.router) {
		session->neighbour = router_add_group(session->config.router, session->label, port);
		group_start_subscription_query(session->group,
					       &session->neighbour->subscription_observer);
		return;
	}
	/* The group evicts a blocked receiver. A source would fail the pipe for all of them. */
	session->engine->limits.block_out_timeout_ns = NEVER;
	session->dedup_cache.rejoin_policy =
		session->config.is_persistent ? REJOIN_AT_RESUME_OFFSET : REJOIN_NEVER;
	switch_attach_port(&session->engine->pipe_switch, port);
	switch_enable_dedup(port, &session->dedup_cache);
}

struct transport *group_session_create(struct engine_context *engine, struct network *network,
				       const char *label, struct group_config group_config,
				       const struct transport_config *config, struct task *owner)
{
	struct group_session *session = NEW(struct group_session);

	*session = (struct group_session){
		.transport = { shut_down_session, interrupt_session, get_close_reason, is_done,
			       destroy_session, .is_shared = true },
		.owner = owner,
		.engine = engine,
		.config = *config,
		.label = label,
		.idle_since_ns = NEVER,
		.shutdown_deadline_ns = NEVER,
	};
	task_init(&session->task, engine->scheduler, group_session_run_task);
	dedup_cache_init(&session->dedup_cache, engine->scheduler, 0);
	group_config.should_rejoin = config->is_persistent;
	if (config->role == ROLE_RECEIVER)
		configure_receiver(session, &group_config);
	session->group = group_create(
		&group_config,
		&(struct group_context){ engine->scheduler, network, &engine->memory,
					 &engine->rate_limiter, engine->log, &session->task });
	attach_group(session);
	task_wake(&session->task);
	return &session->transport;
}
