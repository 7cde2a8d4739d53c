#include "cli/relay_main.h"

#include "base/memory.h"
#include "base/units.h"
#include "cli/dht_setup.h"
#include "cli/group_setup.h"
#include "cli/link_setup.h"
#include "cli/progress_display.h"
#include "route/relay_status.h"
#include "session/relay_session.h"
#include "transport/listen_lock.h"

constexpr uint64_t DEFAULT_STALL_TIMEOUT_NS = 30 * SECOND;

struct relay_context {
	struct task task;
	struct program *program;
	struct relay_session session;
	struct tee_observer tee_observer;
	struct progress_summary summary;
	struct multicast_io_config *groups; /* one for each --group */
	struct dht_service *dht_service;
	struct listen_lock_set *listen_locks; /* with --stdio */
};

static struct error *check_options(const struct program *program)
{
	const struct options *options = &program->options;

	if (options->json || options->dot)
		return USAGE_ERROR("--json and --dot require --status ADDR");
	if (options->groups.count == 0 && (options->interface || options->min_rate))
		return USAGE_ERROR(
			"-i and --min-rate require --group, and have no effect on a link");
	if (options_count_links(options, LINK_ON_STDIO) > 1)
		return USAGE_ERROR("--stdio is given more than once");
	if (options->link_count + options->groups.count == 0 && !options->dht_port)
		return USAGE_ERROR("nothing to relay: give -l, -c, --via, --group or "
				   "--dht (chan-relay --help has examples)");
	struct error *error = link_setup_check_links(program);

	return error ? error : dht_setup_check_options(program);
}

static void report_result(struct tee_observer *observer, const struct tee *tee,
			  const struct response *result)
{
	struct relay_context *relay = CONTAINER_OF(observer, struct relay_context, tee_observer);
	struct transfer_table *transfers = &relay->program->runtime.engine.transfers;
	const char *error = result->kind == RESPONSE_FAILED ? result->reason : nullptr;

	log_event(transfers->log, "%s: %s: %s", tee->input->info->name, result->subscriber.name,
		  error ? error : "complete");
	if (transfers->observer)
		transfers->observer->record_outcome(
			transfers->observer,
			&(struct transfer_outcome){ .info = tee->input->info,
						    .node_name = result->subscriber.name,
						    .bytes = result->byte_count,
						    .duration_ns = task_get_time(tee->task) -
								   tee->start_ns,
						    .error = error,
						    .status = result->status });
}

static char *format_summary(struct progress_summary *summary)
{
	return relay_status_format_summary(
		&CONTAINER_OF(summary, struct relay_context, summary)->session.router);
}

/* Opens all but --stdio. Returns false after reporting an error to the transfer table. */
static bool open_network(struct relay_context *relay)
{
	const struct options *options = &relay->program->options;

	for (size_t i = 0; i < options->link_count; i++)
		if (options->links[i].kind != LINK_ON_STDIO &&
		    !link_manager_add_link(relay->session.links, &options->links[i]))
			return false;
	for (size_t i = 0; i < options->groups.count; i++) {
		struct network *network = multicast_io_open(&relay->program->runtime.transports,
							    &relay->groups[i], true);

		if (!network)
			return false;
		relay_session_add_group(&relay->session, network, options->groups.strings[i],
					relay->groups[i].settings);
	}
	if (!options->dht_port)
		return true;
	relay->dht_service = dht_service_open(relay->program, &relay->session.router,
					      &relay->session.discovery_ops);
	return relay->dht_service != nullptr;
}

/* With --stdio, all else waits for that link: a process that hands it over must bind nothing. */
static bool start_relay(struct relay_context *relay)
{
	const struct options *options = &relay->program->options;
	struct link_manager *links = relay->session.links;

	for (size_t i = 0; i < options->link_count; i++)
		if (options->links[i].kind == LINK_ON_STDIO &&
		    !link_manager_add_link(links, &options->links[i]))
			return false;
	if (!links->transport.uses_stdin)
		return open_network(relay);
	relay->listen_locks = listen_lock_set_create(&relay->program->runtime.transports,
						     &links->transport, &relay->task);
	for (size_t i = 0; i < options->link_count; i++)
		if (options->links[i].kind == LINK_LISTEN)
			listen_lock_set_add_address(relay->listen_locks, options->links[i].text);
	return true;
}

static void relay_run_task(struct task *task)
{
	struct relay_context *relay = CONTAINER_OF(task, struct relay_context, task);
	struct transport *links = &relay->session.links->transport;

	if (relay->listen_locks && listen_lock_set_poll(relay->listen_locks) &&
	    !relay->program->is_interrupted && !open_network(relay))
		link_refuse(links->get_stdin_link(links), "chan-relay could not start");
	if (relay_session_poll(&relay->session, relay->program->is_interrupted) == RELAY_STOPPED)
		event_loop_stop(&relay->program->runtime.loop);
}

static void run_relay(struct relay_context *relay)
{
	struct program *program = relay->program;
	const struct options *options = &program->options;
	struct relay_session *session = &relay->session;
	struct relay_config config = {
		.tee = { .stall_timeout_ns = options->has_block_timeout
						     ? options->limits.block_out_timeout_ns
						     : DEFAULT_STALL_TIMEOUT_NS,
			 .should_evict_sole_branch = options->has_block_timeout,
			 .observer = &relay->tee_observer },
		.allows_compression = !options->no_compress,
		.resume_timeout_ns = options->resume_timeout_ns,
		.max_connection_count = (size_t)options->parallel_count,
	};

	relay->tee_observer.handle_result = report_result;
	relay->summary.describe = format_summary;
	relay_session_init(session, &program->runtime.engine, link_setup_create_connector(program),
			   config, &relay->task);
	progress_display_set_summary(program->progress, &relay->summary);
	if (start_relay(relay))
		event_loop_dispatch(&program->runtime.loop);
	relay_session_clear(session,
			    transfer_table_get_exit_status(&program->runtime.engine.transfers));
	dht_service_close(relay->dht_service);
	listen_lock_set_destroy(relay->listen_locks);
}

struct error *relay_main(struct program *program)
{
	const struct string_list *names = &program->options.groups;
	struct relay_context relay = { .program = program,
				       .groups = memory_allocate_zeroed(names->count,
									sizeof(*relay.groups)) };
	struct error *error = check_options(program);

	for (size_t i = 0; i < names->count && !error; i++)
		error = group_setup_build_config(program, names->strings[i], &relay.groups[i]);
	if (!error)
		error = program_start_runtime(program, &relay.task, relay_run_task);
	if (!error)
		run_relay(&relay);
	program_stop_runtime(program);
	free(relay.groups);
	return error;
}
