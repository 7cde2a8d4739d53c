#include "session/subflow_dialer.h"

#include "base/memory.h"
#include "base/units.h"
#include "session/reconnect.h"

/* By default, sshd refuses connections once 10 are unauthenticated (MaxStartups). */
constexpr size_t MAX_CONCURRENT_ATTEMPTS = 8;
constexpr uint64_t REPLACE_DELAY_NS = 500 * MILLISECOND;
/*
 * Below this round-trip time, no window limits ssh, and a further connection adds only a processor.
 * Its login then competes with the transfer, so a pause of a multiple of its duration follows it.
 */
constexpr uint64_t SHORT_PATH_RTT_NS = 2 * MILLISECOND;
constexpr uint64_t LOGIN_PAUSE_FACTOR = 10;
constexpr uint64_t MAX_LOGIN_PAUSE_NS = 3 * SECOND;

struct attempt {
	struct dialer *dialer;         /* nullptr if the slot is free */
	struct connection *connection; /* in its handshake; nullptr while connecting */
	uint64_t start_ns;
};

struct subflow_dialer {
	const struct engine_context *engine;
	struct connector *connector;
	struct task *owner;
	struct link_spec spec; /* owns its text */
	size_t max_connection_count;

	struct attempt attempts[MAX_CONCURRENT_ATTEMPTS];
	size_t attempt_count;
	size_t connection_count; /* of the link, at the last poll */
	unsigned failure_count;  /* consecutive; concurrent failures count as one */
	uint64_t last_failure_ns;
	uint64_t next_attempt_ns;
	uint64_t login_pause_end_ns; /* it applies on a short path */
	bool is_login_proven; /* no attempt has failed and no connection was lost since a success */
	bool has_succeeded;
	bool is_disabled; /* until the link is resumed */
	bool has_logged_notice;
};

struct subflow_dialer *subflow_dialer_create(const struct engine_context *engine,
					     struct connector *connector,
					     const struct link_spec *spec,
					     size_t max_connection_count, struct task *owner)
{
	struct subflow_dialer *dialer = NEW(struct subflow_dialer);

	*dialer = (struct subflow_dialer){ engine, connector, owner, *spec,
					   .max_connection_count = max_connection_count };
	dialer->spec.text = text_copy(spec->text);
	return dialer;
}

static void end_attempt(struct subflow_dialer *dialer, struct attempt *attempt)
{
	if (attempt->connection)
		connection_drop(attempt->connection);
	attempt->dialer->destroy(attempt->dialer);
	*attempt = (struct attempt){};
	dialer->attempt_count--;
}

static void cancel_attempts(struct subflow_dialer *dialer)
{
	for (size_t i = 0; i < MAX_CONCURRENT_ATTEMPTS; i++)
		if (dialer->attempts[i].dialer)
			end_attempt(dialer, &dialer->attempts[i]);
}

void subflow_dialer_destroy(struct subflow_dialer *dialer)
{
	if (!dialer)
		return;
	cancel_attempts(dialer);
	free((char *)dialer->spec.text);
	free(dialer);
}

static void report_failure(struct subflow_dialer *dialer, const char *label, const char *reason)
{
	struct log *log = dialer->engine->log;

	if (dialer->has_logged_notice)
		log_event(log, "%s: cannot add a connection: %s", label, reason);
	else
		log_notice(log, "%s: continuing with fewer than %zu connections (-P): %s", label,
			   dialer->max_connection_count, reason);
	dialer->has_logged_notice = true;
}

static void delay_attempts(struct subflow_dialer *dialer, uint64_t delay_ns)
{
	dialer->next_attempt_ns =
		MAX(dialer->next_attempt_ns, task_get_time(dialer->owner) + delay_ns);
	dialer->is_login_proven = false;
}

static void record_success(struct subflow_dialer *dialer, const struct attempt *attempt)
{
	uint64_t now_ns = task_get_time(dialer->owner);

	dialer->login_pause_end_ns =
		now_ns + MIN(LOGIN_PAUSE_FACTOR * (now_ns - attempt->start_ns), MAX_LOGIN_PAUSE_NS);
	dialer->connection_count++;
	dialer->has_succeeded = true;
	dialer->is_disabled = false;
	if (attempt->start_ns <= dialer->last_failure_ns)
		return;
	dialer->failure_count = 0;
	dialer->is_login_proven = true;
}

/* The command's stderr is not read, so any failure counts as a refused login. */
static void record_failure(struct subflow_dialer *dialer, const struct attempt *attempt)
{
	if (attempt->start_ns <= dialer->last_failure_ns)
		return;
	dialer->last_failure_ns = task_get_time(dialer->owner);
	delay_attempts(dialer, reconnect_get_login_backoff_ns(dialer->failure_count++));
	/* If none has ever succeeded, the cause is permanent, such as a login with a password. */
	dialer->is_disabled = !dialer->has_succeeded;
}

/* Returns the reason if `attempt` has failed. On success, the link takes over its connection. */
static struct error *advance_attempt(struct subflow_dialer *dialer, struct attempt *attempt,
				     struct link *link)
{
	uint64_t timeout_ns = dialer->engine->limits.timeout_ns;

	if (!attempt->connection) {
		struct error *error = nullptr;

		attempt->connection =
			attempt->dialer->connect(attempt->dialer, link_get_id(link), &error);
		if (!attempt->connection)
			return error;
		connection_attach_owner(attempt->connection, dialer->owner);
	}
	struct connection *connection = attempt->connection;

	if (link_add_subflow(link, connection)) {
		record_success(dialer, attempt);
		attempt->connection = nullptr;
		end_attempt(dialer, attempt);
		return nullptr;
	}
	if (task_poll_deadline(dialer->owner, compute_deadline(attempt->start_ns, timeout_ns)))
		connection_set_error(connection, CONNECTION_LOST,
				     "handshake timed out after %s (--timeout)",
				     units_format_duration(timeout_ns).text);
	if (connection->error == CONNECTION_OK)
		return nullptr;
	return error_create(ERROR_SYSTEM, "%s%s", connection->error_message,
			    dialer->spec.kind == LINK_VIA ? " (-v shows the command's stderr)"
							  : "");
}

static void start_attempt(struct subflow_dialer *dialer, struct attempt *attempt)
{
	struct connector *connector = dialer->connector;

	attempt->dialer = connector->create_dialer(connector, &dialer->spec, dialer->owner);
	attempt->dialer->is_for_subflow = true;
	attempt->start_ns = task_get_time(dialer->owner);
	dialer->attempt_count++;
}

static bool poll_next_login(const struct subflow_dialer *dialer, const struct link *link)
{
	uint64_t rtt_ns = link_get_rtt_ns(link);

	if (rtt_ns > 0 && rtt_ns < SHORT_PATH_RTT_NS)
		return dialer->attempt_count == 0 &&
		       task_poll_deadline(dialer->owner, dialer->login_pause_end_ns);
	/* A batch of refused logins would get this host banned, so one login must succeed first. */
	return dialer->attempt_count == 0 || dialer->is_login_proven;
}

static bool poll_next_attempt(const struct subflow_dialer *dialer, const struct link *link)
{
	return !dialer->is_disabled &&
	       dialer->connection_count + dialer->attempt_count < dialer->max_connection_count &&
	       (dialer->spec.kind != LINK_VIA || poll_next_login(dialer, link)) &&
	       task_poll_deadline(dialer->owner, dialer->next_attempt_ns);
}

static void poll_slot(struct subflow_dialer *dialer, struct attempt *attempt, struct link *link,
		      const char *label)
{
	if (!attempt->dialer && poll_next_attempt(dialer, link))
		start_attempt(dialer, attempt);
	if (!attempt->dialer)
		return;
	struct error *error = advance_attempt(dialer, attempt, link);

	if (error) {
		report_failure(dialer, label, error->message);
		free(error);
		record_failure(dialer, attempt);
		end_attempt(dialer, attempt);
	}
	if (!attempt->dialer)
		task_wake(dialer->owner); /* the slot is free for the next attempt */
}

void subflow_dialer_poll(struct subflow_dialer *dialer, struct link *link, const char *label)
{
	if (link_get_state(link) == LINK_UP && !link_is_parallel(link) &&
	    !dialer->has_logged_notice)
		report_failure(dialer, label, "the peer is vpipe 0.1.0, which uses only one");
	if (!link_needs_subflows(link)) {
		cancel_attempts(dialer);
		dialer->connection_count = 0;
		dialer->is_login_proven = dialer->is_disabled = false;
		return;
	}
	if (link_count_connections(link) < dialer->connection_count)
		delay_attempts(dialer, REPLACE_DELAY_NS);
	dialer->connection_count = link_count_connections(link);
	for (size_t i = 0; i < MAX_CONCURRENT_ATTEMPTS; i++)
		poll_slot(dialer, &dialer->attempts[i], link, label);
}
