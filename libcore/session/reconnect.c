#include "session/reconnect.h"

#include "base/memory.h"
#include "base/units.h"

constexpr uint64_t MIN_BACKOFF_NS = 20 * MILLISECOND;
constexpr unsigned MAX_BACKOFF_EXPONENT = 16;

/* Indexed by the state of the link. A peer that has never responded may be about to start. */
static constexpr uint64_t MAX_BACKOFF_NS[] = {
	[LINK_STARTING] = 500 * MILLISECOND,
	[LINK_SUSPENDED] = 5 * SECOND,
	[LINK_CLOSED] = 10 * SECOND,
};

/*
 * By default fail2ban bans an address after 5 failed logins in 10 minutes. The first failure may go
 * undiagnosed, so the delays after the next three must add up to more than that window.
 */
constexpr uint64_t FIRST_LOGIN_BACKOFF_NS = 15 * SECOND;
constexpr uint64_t LOGIN_BACKOFF_NS = 5 * MINUTE;

/* An idle connection or a link that has lasted this long resets its failure count. */
constexpr uint64_t STABLE_CONNECTION_NS = 100 * MILLISECOND;
constexpr uint64_t STABLE_LINK_NS = 5 * SECOND;

constexpr uint64_t MAX_PROMPT_CHECK_INTERVAL_NS = SECOND;
constexpr unsigned MIN_PROMPT_CHECKS_PER_TIMEOUT = 4;

/* The jitter keeps nodes that were disconnected together from reconnecting together. */
static void start_backoff(struct reconnect *reconnect, unsigned failure_count,
			  enum link_state link_state)
{
	uint64_t backoff_ns = 0, random;

	/* A command costs more than a SYN, and prints an error each time. */
	if (link_state == LINK_STARTING && reconnect->dialer->diagnose_login_failure)
		link_state = LINK_SUSPENDED;
	if (failure_count > 0)
		backoff_ns = MIN(MIN_BACKOFF_NS << MIN(failure_count - 1, MAX_BACKOFF_EXPONENT),
				 MAX_BACKOFF_NS[link_state]);
	reconnect->connector->fill_random(reconnect->connector, &random, sizeof(random));
	reconnect->next_attempt_ns =
		task_get_time(reconnect->owner) + backoff_ns - random % (backoff_ns / 2 + 1);
	reconnect->state = RECONNECT_DIALING;
	task_wake_at(reconnect->owner, reconnect->next_attempt_ns);
}

uint64_t reconnect_get_login_backoff_ns(unsigned previous_failure_count)
{
	return previous_failure_count == 0 ? FIRST_LOGIN_BACKOFF_NS : LOGIN_BACKOFF_NS;
}

/* Backs off after a connection has ended: for much longer if its login was refused. */
static void handle_disconnect(struct reconnect *reconnect, unsigned failure_count,
			      enum link_state link_state)
{
	struct dialer *dialer = reconnect->dialer;
	bool is_refused = reconnect->state == RECONNECT_CONNECTED && !reconnect->was_up &&
			  dialer->diagnose_login_failure && dialer->diagnose_login_failure(dialer);

	start_backoff(reconnect, failure_count, link_state);
	if (!is_refused)
		return;
	uint64_t delay_ns = reconnect_get_login_backoff_ns(reconnect->refused_login_count++);

	reconnect->next_attempt_ns += delay_ns;
	log_notice(reconnect->engine->log, "%s: the login was refused; next attempt in %s",
		   dialer->label, units_format_duration(delay_ns).text);
}

static bool has_connection_succeeded(const struct reconnect *reconnect, const struct link *link)
{
	uint64_t duration_ns = task_get_time(reconnect->owner) - reconnect->connect_ns;
	enum connection_activity activity = link_get_activity(link);

	return reconnect->was_up &&
	       (activity == ACTIVITY_PROGRESS ||
		(activity == ACTIVITY_IDLE && duration_ns >= STABLE_CONNECTION_NS));
}

void reconnect_start_link(struct reconnect *reconnect, const struct link_spec *spec)
{
	struct connector *connector = reconnect->connector;

	reconnect->dialer = connector->create_dialer(connector, spec, reconnect->owner);
	reconnect->link_start_ns = task_get_time(reconnect->owner);
	reconnect->failed_attempt_count = 0;
	reconnect->was_denied = false;
}

void reconnect_end_link(struct reconnect *reconnect)
{
	if (task_get_time(reconnect->owner) - reconnect->link_start_ns >= STABLE_LINK_NS)
		reconnect->failed_link_count = 0;
	handle_disconnect(reconnect, ++reconnect->failed_link_count, LINK_CLOSED);
	reconnect->dialer->destroy(reconnect->dialer);
	reconnect->dialer = nullptr;
}

/* The time that the user spends at a prompt of the command counts towards no timeout. */
static void check_for_prompt(struct reconnect *reconnect, struct link *link)
{
	uint64_t interval_ns =
		MIN(reconnect->engine->limits.timeout_ns / MIN_PROMPT_CHECKS_PER_TIMEOUT,
		    MAX_PROMPT_CHECK_INTERVAL_NS);

	if (!task_poll_deadline(reconnect->owner, reconnect->prompt_check_ns + interval_ns))
		return;
	bool is_prompting = reconnect->dialer->is_prompting(reconnect->dialer);

	if (is_prompting || reconnect->was_prompting)
		link_restart_handshake_timeout(link);
	reconnect->was_prompting = is_prompting;
	reconnect->prompt_check_ns = task_get_time(reconnect->owner);
	task_wake_at(reconnect->owner, reconnect->prompt_check_ns + interval_ns);
}

/*
 * Another user's listener fails a new link at once. A suspended link retries, since its own peer
 * may get the port back.
 */
static void handle_connect_error(struct reconnect *reconnect, struct link *link,
				 const struct error *error)
{
	bool is_denied = error->code == ERROR_REFUSED;

	if (is_denied && link_get_state(link) == LINK_STARTING) {
		link_fail(link, "%s", error->message);
		return;
	}
	if (is_denied && !reconnect->was_denied)
		log_notice(reconnect->engine->log, "%s: %s; trying again", reconnect->dialer->label,
			   error->message);
	reconnect->was_denied = is_denied;
	link_handle_connect_error(link, error->message);
	start_backoff(reconnect, reconnect->failed_attempt_count++, link_get_state(link));
}

void reconnect_poll(struct reconnect *reconnect, struct link *link)
{
	struct dialer *dialer = reconnect->dialer;
	uint64_t now_ns = task_get_time(reconnect->owner);

	reconnect->was_up = link_get_activity(link) != ACTIVITY_NONE;
	if (!link_needs_connection(link)) {
		if (link_get_state(link) == LINK_UP)
			reconnect->refused_login_count = 0;
		else if (dialer->is_prompting)
			check_for_prompt(reconnect, link);
		return;
	}
	if (reconnect->state == RECONNECT_CONNECTED) {
		if (has_connection_succeeded(reconnect, link))
			reconnect->failed_attempt_count = 0;
		handle_disconnect(reconnect, reconnect->failed_attempt_count++,
				  link_get_state(link));
	}
	if (!task_poll_deadline(reconnect->owner, reconnect->next_attempt_ns))
		return;
	struct error *error = nullptr;
	struct connection *connection = dialer->connect(dialer, link_get_id(link), &error);

	if (connection) {
		reconnect->state = RECONNECT_CONNECTED;
		reconnect->connect_ns = reconnect->prompt_check_ns = now_ns;
		reconnect->was_up = false;
		reconnect->was_denied = false;
		link_attach_connection(link, connection);
		task_wake(reconnect->owner);
	} else if (error) {
		handle_connect_error(reconnect, link, error);
		free(error);
	}
}
