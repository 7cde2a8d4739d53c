#include "cli/filter.h"

#include "base/memory.h"
#include "endpoint/delivery.h"
#include "endpoint/durable_sender.h"
#include "endpoint/source.h"
#include "link/link.h"
#include "session/filter_session.h"
#include "transport/listen_lock.h"

struct filter {
	struct task task;
	struct filter_session session;
	struct program *program;
	struct source_set *sources;
	struct durable_sender durable_sender;
	struct sink_selector *sinks;
	struct sink_selector *reverse_sinks;
	struct listen_lock_set *listen_locks; /* if stdin is the link */
	const char **patterns;                /* the subscriptions, for the transport */
};

static struct filter *get_filter(struct filter_session *session)
{
	return CONTAINER_OF(session, struct filter, session);
}

static bool are_sources_done(struct filter_session *session)
{
	return source_set_is_done(get_filter(session)->sources);
}

static void stop_sources(struct filter_session *session, const char *reason)
{
	source_set_stop(get_filter(session)->sources, reason);
}

static void interrupt_sinks(struct filter_session *session)
{
	delivery_set_interrupt(&get_filter(session)->program->runtime.sinks.deliveries);
}

static void abort_connections(struct filter_session *session, const char *reason)
{
	struct runtime *runtime = &get_filter(session)->program->runtime;

	source_abort_connections(&runtime->sources, reason);
	delivery_set_interrupt_connections(&runtime->sinks.deliveries);
}

static bool has_open_endpoints(struct filter_session *session)
{
	const struct runtime *runtime = &get_filter(session)->program->runtime;

	return !LIST_EMPTY(&runtime->sources.sources) ||
	       !LIST_EMPTY(&runtime->sinks.deliveries.active);
}

/* The peer is told of a failure, since it would otherwise wait for this program to restart. */
static void start_deferred_sources(struct filter *filter)
{
	struct transport *transport = filter->session.transport;
	struct error *error = source_set_start(filter->sources);

	if (error)
		link_refuse(transport->get_stdin_link(transport), error->message);
	free(error);
}

static void filter_run_task(struct task *task)
{
	struct filter *filter = CONTAINER_OF(task, struct filter, task);
	struct program *program = filter->program;

	if (program->should_reopen && filter->sinks)
		sink_selector_reopen_files(filter->sinks);
	program->should_reopen = false;
	if (program->is_interrupted)
		filter_session_interrupt(&filter->session);
	if (filter->listen_locks && listen_lock_set_poll(filter->listen_locks) && filter->sources)
		start_deferred_sources(filter);
	if (filter_session_update(&filter->session))
		event_loop_stop(&program->runtime.loop);
}

/* Returns the number of pipes that `sources` will open, or 0 if it is unknown. */
static uint32_t count_pipes(const struct source_set_config *sources)
{
	for (size_t i = 0; i < sources->spec_count; i++)
		if (sources->specs[i].info.is_duplex)
			return 0;
	return (uint32_t)sources->spec_count;
}

static struct transport *open_transport(struct filter *filter, const struct filter_config *config)
{
	struct transport_config transport_config = {
		.role = config->sources ? ROLE_SENDER : ROLE_RECEIVER,
		.is_persistent = filter->program->options.keep,
		.forwarding = config->forwarding,
		.needs_two_way = config->reverse_sources != nullptr,
	};
	const struct sink_selector_config *sinks =
		config->sources ? config->reverse_sinks : config->sinks;

	if (sinks)
		filter->patterns =
			sink_selector_config_get_patterns(sinks, &transport_config.pattern_count);
	else
		transport_config.pipe_count = count_pipes(config->sources);
	transport_config.patterns = filter->patterns;
	return config->open_transport(filter->program, config, transport_config, &filter->task);
}

/* Returns false after reporting an error to the transfer table. */
static bool open_sources(struct filter *filter, struct source_set_config sources)
{
	struct runtime *runtime = &filter->program->runtime;

	sources.is_stdin_link = filter->session.transport->uses_stdin;
	sources.is_stdout_link = filter->session.transport->uses_stdout;
	for (size_t i = 0; i < sources.spec_count && sources.is_stdin_link; i++)
		if (source_spec_is_listener(&sources.specs[i]))
			listen_lock_set_add_address(filter->listen_locks,
						    sources.specs[i].endpoint.text);
	filter->sources =
		source_set_create(&runtime->sources, &runtime->sinks, &sources, &filter->task);
	return filter->sources != nullptr;
}

/* Returns false after reporting an error to the transfer table. */
static bool open_components(struct filter *filter, const struct filter_config *config)
{
	static const struct filter_endpoint_ops ops = { are_sources_done, stop_sources,
							interrupt_sinks, abort_connections,
							has_open_endpoints };
	struct program *program = filter->program;
	struct runtime *runtime = &program->runtime;
	struct filter_session *session = &filter->session;

	if (config->is_source_terminal) {
		log_notice(&program->log, "reading stdin from the terminal until Ctrl-D (--help "
					  "shows other sources)");
		transfer_table_mark_terminal_output(&runtime->engine.transfers);
	}
	if (!config->sources && sink_selector_config_has_files(config->sinks))
		program_catch_hangup(program);
	struct error *error = nullptr;

	if (config->sinks)
		filter->sinks = sink_selector_create(&runtime->sinks, config->sinks, &error);
	if (config->reverse_sinks && !error)
		filter->reverse_sinks =
			sink_selector_create(&runtime->sinks, config->reverse_sinks, &error);
	if (error) {
		transfer_table_report_error(&runtime->engine.transfers, "%s", error->message);
		free(error);
		return false;
	}
	filter_session_init(session, &runtime->engine,
			    config->sources ? nullptr
					    : sink_selector_get_subscriptions(filter->sinks),
			    &filter->task);
	session->ops = &ops;
	if (config->sources)
		durable_sender_init(&filter->durable_sender, &runtime->engine,
				    runtime->sinks.deliveries.spool);
	session->is_in_group = config->group != nullptr;
	session->has_reverse_sources = config->reverse_sources != nullptr;
	if (filter->reverse_sinks)
		session->reverse_subscriptions =
			sink_selector_get_subscriptions(filter->reverse_sinks);
	session->transport = open_transport(filter, config);
	runtime->sinks.transport = session->transport;
	const struct source_set_config *sources =
		config->sources ? config->sources : config->reverse_sources;

	if (!session->transport)
		return false;
	if (session->transport->uses_stdin)
		filter->listen_locks = listen_lock_set_create(&runtime->transports,
							      session->transport, &filter->task);
	return !sources || open_sources(filter, *sources);
}

struct error *filter_main(struct program *program, const struct filter_config *config)
{
	struct filter filter = { .program = program };
	struct error *error = program_start_runtime(program, &filter.task, filter_run_task);

	if (!error && open_components(&filter, config)) {
		event_loop_dispatch(&program->runtime.loop);
		filter_session_finish(&filter.session);
	}
	struct transport *transport = filter.session.transport;

	source_set_destroy(filter.sources);
	listen_lock_set_destroy(filter.listen_locks);
	durable_sender_clear(&filter.durable_sender);
	if (transport)
		transport->destroy(transport, transfer_table_get_exit_status(
						      &program->runtime.engine.transfers));
	free(filter.patterns);
	sink_selector_destroy(filter.sinks);
	sink_selector_destroy(filter.reverse_sinks);
	filter_session_clear(&filter.session);
	program_stop_runtime(program);
	return error;
}
