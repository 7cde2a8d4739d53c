#include "cli/fanout_fleet.h"

#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"

constexpr size_t RESERVED_FD_COUNT = 64;
/* By default, sshd drops connections at random once 10 are unauthenticated (MaxStartups). */
constexpr uint64_t THROTTLED_LOGIN_COUNT = 8;
constexpr unsigned MAX_ATTEMPT_COUNT = 4;

size_t fanout_fleet_get_max_sessions()
{
	size_t fd_count = MAX((size_t)getdtablesize(), RESERVED_FD_COUNT + FANOUT_SESSION_FD_COUNT);

	return (fd_count - RESERVED_FD_COUNT) / FANOUT_SESSION_FD_COUNT;
}

static bool has_result(const struct fleet_host *host)
{
	return host->state == HOST_DONE || host->state == HOST_FAILED;
}

static void set_state(struct fleet_host *host, enum fleet_host_state state)
{
	struct fanout_fleet *fleet = host->fleet;

	fleet->state_counts[host->state]--;
	fleet->state_counts[state]++;
	host->state = state;
	if (state == HOST_QUEUED)
		STAILQ_INSERT_TAIL(&fleet->queue, host, queue_entry);
	task_wake(fleet->owner);
}

static void end_session(struct fleet_host *host)
{
	if (!host->session)
		return;
	fanout_session_destroy(host->session);
	host->session = nullptr;
	host->fleet->session_count--;
	task_wake(host->fleet->owner);
}

static void record_result(struct fleet_host *host, const char *error, int exit_status)
{
	static const struct pipe_info info = { .name = "stdin" };
	struct fanout_fleet *fleet = host->fleet;
	struct transfer_observer *observer = fleet->transfers->observer;
	struct transfer_outcome outcome = {
		.info = &info,
		.node_name = host->name,
		.bytes = host->input_bytes,
		.duration_ns =
			host->attempt_count > 0 ? task_get_time(&host->task) - host->start_ns : 0,
		.error = error,
		.status = exit_status,
	};

	if (observer)
		observer->record_outcome(observer, &outcome);
	if (fleet->context->input && !host->was_logged_in)
		fanout_input_skip_host(fleet->context->input);
	set_state(host, error ? HOST_FAILED : HOST_DONE);
}

static void handle_login(struct fleet_host *host, bool has_agent)
{
	struct fanout_fleet *fleet = host->fleet;

	host->was_logged_in = true;
	fleet->connected_count++;
	set_state(host, HOST_RUNNING);
	log_event(fleet->transfers->log, "%s: logged in%s", host->name,
		  fleet->context->input && !has_agent
			  ? "; it has no vpipe-fanout, so its input goes through ssh"
			  : "");
}

static void handle_result(struct fleet_host *host, const struct fanout_session_status *status)
{
	struct fanout_fleet *fleet = host->fleet;
	struct log *log = fleet->transfers->log;

	if (status->is_handshake_dropped && host->attempt_count < MAX_ATTEMPT_COUNT) {
		log_event(log, "%s: retrying: %s", host->name, status->error->message);
		fleet->max_login_count = MIN(fleet->max_login_count, THROTTLED_LOGIN_COUNT);
		set_state(host, HOST_QUEUED);
		return;
	}
	if (status->error)
		log_error(log, "%s: %s", host->name, status->error->message);
	else
		log_event(log, "%s: done after %s", host->name,
			  units_format_duration(task_get_time(&host->task) - host->start_ns).text);
	record_result(host, status->error ? status->error->message : nullptr, status->exit_status);
}

static void fleet_host_run_task(struct task *task)
{
	struct fleet_host *host = CONTAINER_OF(task, struct fleet_host, task);

	if (!host->session)
		return;
	fanout_session_update(host->session);
	struct fanout_session_status status = fanout_session_get_status(host->session);

	host->input_bytes = status.input_bytes;
	if (status.is_logged_in && !host->was_logged_in)
		handle_login(host, status.has_agent);
	if (status.state >= SESSION_FINISHED && !has_result(host))
		handle_result(host, &status);
	if (status.state == SESSION_CLOSED)
		end_session(host);
}

void fanout_fleet_init(struct fanout_fleet *fleet, struct program *program,
		       const struct host_list *names, struct fanout_session_context *context)
{
	*fleet = (struct fanout_fleet){
		.hosts = memory_allocate_zeroed(names->count, sizeof(*fleet->hosts)),
		.host_count = names->count,
		.state_counts[HOST_QUEUED] = names->count,
		.context = context,
		.transfers = &program->runtime.engine.transfers,
		.owner = program->main_task,
		.max_login_count = program->options.fanout.max_login_count,
	};
	STAILQ_INIT(&fleet->queue);
	for (size_t i = 0; i < names->count; i++) {
		struct fleet_host *host = &fleet->hosts[i];

		*host = (struct fleet_host){ .name = names->names[i], .fleet = fleet };
		task_init(&host->task, fleet->owner->scheduler, fleet_host_run_task);
		STAILQ_INSERT_TAIL(&fleet->queue, host, queue_entry);
	}
}

bool fanout_fleet_update(struct fanout_fleet *fleet)
{
	struct fleet_host *host = STAILQ_FIRST(&fleet->queue);

	/* One at a time: set_state() wakes the owner again, and other tasks run in between. */
	if (host && fleet->state_counts[HOST_LOGGING_IN] < fleet->max_login_count &&
	    fleet->session_count < fanout_fleet_get_max_sessions()) {
		STAILQ_REMOVE_HEAD(&fleet->queue, queue_entry);
		if (host->attempt_count++ == 0)
			host->start_ns = task_get_time(&host->task);
		host->session = fanout_session_create(fleet->context, host->name, &host->task);
		fleet->session_count++;
		set_state(host, HOST_LOGGING_IN);
	}
	return !host && fleet->session_count == 0;
}

void fanout_fleet_abort(struct fanout_fleet *fleet, const char *reason)
{
	STAILQ_INIT(&fleet->queue);
	for (size_t i = 0; i < fleet->host_count; i++) {
		end_session(&fleet->hosts[i]);
		if (!has_result(&fleet->hosts[i]))
			record_result(&fleet->hosts[i], reason, STATUS_NONE);
	}
}

char *fanout_fleet_fold_hosts(const struct fanout_fleet *fleet, enum fleet_host_state state)
{
	struct string_list names = {};

	for (size_t i = 0; i < fleet->host_count; i++)
		if (fleet->hosts[i].state == state)
			string_list_append(&names, fleet->hosts[i].name);
	char *folded = host_list_fold_names(names.strings, names.count);

	free(names.strings);
	return folded;
}

void fanout_fleet_clear(struct fanout_fleet *fleet)
{
	for (size_t i = 0; i < fleet->host_count; i++)
		task_cancel(&fleet->hosts[i].task);
	free(fleet->hosts);
}
