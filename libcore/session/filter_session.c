#include "session/filter_session.h"

#include "base/units.h"
#include "session/send_tracker.h"

constexpr char RECEIVER_SHUTTING_DOWN[] = "the receiver is shutting down";

void filter_session_init(struct filter_session *session, struct engine_context *engine,
			 struct subscription_set *subscriptions, struct task *owner)
{
	*session = (struct filter_session){
		.engine = engine,
		.subscriptions = subscriptions,
		.idle_deadline_ns =
			compute_deadline(task_get_time(owner), engine->limits.idle_timeout_ns),
	};
	manifest_table_init(&session->manifests, engine->scheduler);
	session->manifests.owner = engine->transfers.idle_task = owner;
	if (subscriptions) {
		session->manifests.subscriber = &subscriptions->manifest_subscriber;
		durable_receiver_init(&session->durable_receiver, subscriptions);
	}
	engine->pipe_switch.manifests = &session->manifests;
}

void filter_session_clear(struct filter_session *session)
{
	durable_receiver_clear(&session->durable_receiver);
	manifest_table_clear(&session->manifests);
}

static void stop_receiving(struct filter_session *session)
{
	session->subscriptions->is_closed = true;
	session->ops->interrupt_sinks(session);
	if (session->has_reverse_sources)
		session->ops->stop_sources(session, RECEIVER_INTERRUPTED);
	session->ops->abort_connections(session, RECEIVER_INTERRUPTED);
	manifest_table_close(&session->manifests, RECEIVER_INTERRUPTED);
	session->transport->interrupt(session->transport);
}

void filter_session_interrupt(struct filter_session *session)
{
	if (session->is_interrupted)
		return;
	session->is_interrupted = true;
	if (session->subscriptions) {
		stop_receiving(session);
		return;
	}
	session->ops->stop_sources(session, SENDER_INTERRUPTED);
	send_tracker_interrupt_all(&session->engine->transfers, SENDER_INTERRUPTED);
	if (session->reverse_subscriptions)
		session->reverse_subscriptions->is_closed = true;
	session->ops->abort_connections(session, SENDER_INTERRUPTED);
	session->transport->interrupt(session->transport);
}

/* A direct link closes when its sender is done, but a group or a relay never does. */
static bool must_detect_end(const struct filter_session *session)
{
	return !session->subscriptions->config.is_persistent && !session->has_reverse_sources &&
	       session->transport->is_shared;
}

static bool is_work_complete(struct filter_session *session)
{
	if (!session->subscriptions)
		return (!session->reverse_subscriptions || session->is_interrupted) &&
		       session->ops->are_sources_done(session);
	return must_detect_end(session) && subscription_set_is_finished(session->subscriptions) &&
	       !manifest_table_is_pending(&session->manifests);
}

/* A link to a relay does not imply a sender, so --timeout also bounds the wait for a first pipe. */
static void enforce_idle_timeout(struct filter_session *session)
{
	struct engine_context *engine = session->engine;
	struct transfer_table *transfers = &engine->transfers;

	if (!session->subscriptions || session->is_in_group || session->has_reverse_sources ||
	    !session->transport->is_shared ||
	    transfers->ended_count + transfers->active_count + transfers->error_count > 0 ||
	    !task_poll_deadline(transfers->idle_task, session->idle_deadline_ns))
		return;
	transfer_table_report_error(transfers,
				    "no pipe received from the relay within %s (--timeout)",
				    units_format_duration(engine->limits.idle_timeout_ns).text);
	stop_receiving(session);
}

bool filter_session_update(struct filter_session *session)
{
	struct transport *transport = session->transport;
	struct pipe_switch *pipe_switch = &session->engine->pipe_switch;

	transfer_table_poll_failure_burst(&session->engine->transfers);
	enforce_idle_timeout(session);
	if (is_work_complete(session)) {
		if (session->subscriptions)
			manifest_table_close(&session->manifests, RECEIVER_SHUTTING_DOWN);
		transport->shut_down(transport);
	}
	const char *close_reason = transport->get_close_reason(transport);

	if (close_reason && !pipe_switch->close_reason) {
		switch_close(pipe_switch, close_reason);
		durable_receiver_close(&session->durable_receiver);
		if (!session->subscriptions || session->has_reverse_sources)
			session->ops->stop_sources(session, close_reason);
	}
	return transport->is_done(transport) && !session->ops->has_open_endpoints(session);
}

void filter_session_finish(struct filter_session *session)
{
	struct subscription_set *subscriptions = session->subscriptions;
	struct transfer_table *transfers = &session->engine->transfers;

	transfer_table_end_failure_burst(transfers);
	if (!subscriptions)
		return;
	manifest_table_close(&session->manifests, RECEIVER_SHUTTING_DOWN);
	/* A signal is the normal end under --keep. */
	if (session->transport->is_delegated ||
	    (subscriptions->config.is_persistent && session->is_interrupted))
		return;
	bool is_tunnel = session->has_reverse_sources || session->transport->has_forwarding_sender;

	subscription_set_report_missing_names(subscriptions, is_tunnel);
	if (must_detect_end(session))
		subscription_set_report_unlisted_pipes(subscriptions);
	if (session->is_interrupted && !is_tunnel &&
	    transfers->ended_count + transfers->error_count == 0)
		transfer_table_report_error(transfers, "interrupted before any pipe was received");
}
