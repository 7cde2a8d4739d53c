#include "endpoint/sink_selector.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "endpoint/reply_index.h"
#include "endpoint/sink_command.h"
#include "endpoint/sink_registry.h"
#include "endpoint/sink_socket.h"
#include "os/descriptor.h"
#include "pipe/pattern.h"

struct sink_rule {
	const struct endpoint *endpoint;
	struct sink *sink;       /* for a path or stdout */
	struct address *address; /* for connect: */
};

struct sink_selector {
	struct sink_context *context;
	struct sink_selector_config config;
	struct subscription_set subscriptions;
	struct delivery_observer list_printer;
	struct sink_registry registry;
	struct sink *stdout_sink;
	struct sink_rule *rules;
	char *real_directory;
};

static bool has_fallback_sink(const struct sink_selector_config *config)
{
	return config->directory || config->tag_mode != TAG_NONE || config->command;
}

/* A command's diagnostics are not input for a catch-all sink: `*=SINK` or `-- COMMAND`. */
static bool is_stderr_pipe(const struct pipe_info *info)
{
	return strcmp(info->name, "stderr") == 0;
}

/* Returns nullptr if the pipe goes to the fallback sink. */
static const struct sink_rule *find_rule(const struct sink_selector *selector,
					 const struct pipe_info *info)
{
	size_t index = subscription_set_find_pattern(&selector->subscriptions, info);

	if (index == selector->config.rule_count ||
	    (is_stderr_pipe(info) && !selector->config.is_connections_only &&
	     strcmp(selector->config.rules[index].name, "*") == 0))
		return nullptr;
	return &selector->rules[index];
}

static struct sink *open_rule_sink(struct sink_selector *selector, const struct sink_rule *rule)
{
	if (rule->endpoint->kind == ENDPOINT_EXEC)
		return sink_command_create(selector->context, rule->endpoint->text, nullptr,
					   &selector->subscriptions.port);
	if (rule->endpoint->kind == ENDPOINT_CONNECT)
		return sink_socket_create_client(selector->context, rule->address);
	return sink_retain(rule->sink);
}

static struct sink *open_directory_sink(struct sink_selector *selector,
					const struct pipe_info *info)
{
	const struct sink_selector_config *config = &selector->config;
	const char *subdirectory = config->is_by_node ? info->origin.name : nullptr;

	if (config->reply_index)
		subdirectory =
			reply_index_add_reply(config->reply_index, &info->origin, info->name);
	return sink_file_open(
		&selector->registry.files,
		&(struct sink_file_config){ .directory = config->directory,
					    .real_directory = selector->real_directory,
					    .subdirectory = subdirectory,
					    .name = info->name,
					    .trust = PATH_FROM_PEER,
					    .write_mode = config->write_mode });
}

/* May set `label` or `error` in `delivery`. Returns nullptr with the latter. */
static struct sink *open_fallback_sink(struct sink_selector *selector, const struct pipe_info *info,
				       struct delivery_config *delivery)
{
	const struct sink_selector_config *config = &selector->config;

	if (config->directory)
		return open_directory_sink(selector, info);
	if (config->command && !is_stderr_pipe(info))
		return sink_command_create(selector->context, nullptr, config->command,
					   &selector->subscriptions.port);
	if (config->tag_mode == TAG_NONE)
		return sink_registry_open_fd(&selector->registry,
					     is_stderr_pipe(info) ? STDERR_FILENO : STDOUT_FILENO,
					     &delivery->error);
	if (info->kind == PIPE_FRAMED) {
		delivery->error =
			error_create(ERROR_REFUSED,
				     "--framed messages are not lines, so --tag cannot show them");
		return nullptr;
	}
	delivery->label = config->tag_mode == TAG_WITH_NODE ? info->origin.name : info->name;
	return sink_retain(selector->stdout_sink);
}

static struct error *validate_pipe(const struct sink_selector *selector,
				   const struct pipe_info *info)
{
	uint8_t unsupported_type = attribute_list_find_unsupported(&info->attributes);

	if (unsupported_type != 0)
		return error_create(ERROR_REFUSED,
				    "unsupported critical attribute %u (upgrade vpipe on %s)",
				    unsupported_type, selector->context->engine->node.name);
	struct error *error = error_add_prefix(name_validate(info->name), "invalid pipe name");

	if (!error)
		error = error_add_prefix(name_validate(info->origin.name),
					 "invalid sender node name");
	if (!error && !selector->config.is_list_only &&
	    !subscription_set_has_sink(&selector->subscriptions, info))
		error = error_create(ERROR_REFUSED, "no sink for this pipe name (give NAME=SINK or "
						    "-d DIR, or --only to skip it)");
	return error;
}

static bool can_reach_terminal(const struct sink_selector *selector, const struct sink_rule *rule,
			       const struct sink *sink)
{
	struct stat status;

	if (selector->config.is_list_only || sink == selector->stdout_sink)
		return fstat(STDOUT_FILENO, &status) < 0 || !S_ISREG(status.st_mode);
	return rule ? rule->endpoint->kind == ENDPOINT_EXEC : !selector->config.directory;
}

static void print_list_entry(struct delivery_observer *observer, const struct pipe *pipe,
			     const struct error *error)
{
	struct sink_context *context =
		CONTAINER_OF(observer, struct sink_selector, list_printer)->context;
	char *name = text_escape(pipe->info->name);
	char *line = text_format("%s%s\t%" PRIu64 "\t%s\n", name,
				 pipe_info_is_directory(pipe->info) ? "/" : "", pipe->written.bytes,
				 error ? "failed" : "complete");
	int number = descriptor_write_text(
		context->transport->uses_stdout ? STDERR_FILENO : STDOUT_FILENO, line);

	if (number)
		transfer_table_report_error(&context->engine->transfers,
					    "%s: cannot write the list: %s", pipe->info->name,
					    strerror(number));
	free(line);
	free(name);
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct sink_selector *selector =
		CONTAINER_OF(port, struct sink_selector, subscriptions.port);
	struct sink_context *context = selector->context;
	struct transfer_table *transfers = &context->engine->transfers;
	const struct sink_rule *rule = find_rule(selector, pipe->info);
	struct delivery_config delivery = { .is_atomic = selector->config.is_atomic };

	if (selector->config.is_list_only)
		delivery = (struct delivery_config){ .observer = &selector->list_printer,
						     .role = DELIVERY_LISTER };
	if (!subscription_set_admit_pipe(&selector->subscriptions, pipe, delivery.counters))
		return;
	delivery.error = validate_pipe(selector, pipe->info);
	if (!delivery.error && selector->config.is_list_only)
		delivery.sink = sink_create_null(context->engine->scheduler);
	else if (!delivery.error)
		delivery.sink = rule ? open_rule_sink(selector, rule)
				     : open_fallback_sink(selector, pipe->info, &delivery);
	if (delivery.sink == selector->stdout_sink && context->transport->uses_stdout)
		delivery.error = error_create(
			ERROR_REFUSED,
			"the sink is stdout, which is the link (give NAME=SINK or -d DIR)");
	if (transfers->display_task && can_reach_terminal(selector, rule, delivery.sink))
		transfer_table_mark_terminal_output(transfers);
	delivery_start(&context->deliveries, pipe, &delivery);
}

static struct error *init_rule(struct sink_selector *selector, struct sink_rule *rule,
			       const struct endpoint *endpoint)
{
	struct error *error = nullptr;

	rule->endpoint = endpoint;
	if (endpoint->kind == ENDPOINT_CONNECT) {
		rule->address = NEW(struct address);
		*rule->address = address_from_text(endpoint->text);
	} else if (endpoint->kind == ENDPOINT_STDIO) {
		rule->sink = sink_retain(selector->stdout_sink);
	} else if (endpoint->kind == ENDPOINT_PATH && !selector->config.is_list_only) {
		rule->sink = sink_registry_open_path(&selector->registry, endpoint->text, &error);
	}
	if (rule->sink && !pattern_is_literal(endpoint->name))
		rule->sink->sharing = SINK_SHARED;
	return error;
}

static void init_subscriptions(struct sink_selector *selector)
{
	const struct sink_selector_config *config = &selector->config;
	size_t count;
	const char **patterns = sink_selector_config_get_patterns(config, &count);

	subscription_set_init(&selector->subscriptions, selector->context->engine,
			      &(struct subscription_config){
				      .patterns = patterns,
				      .pattern_count = config->rule_count,
				      .has_fallback = has_fallback_sink(config),
				      .should_skip_unmatched = config->should_skip_unmatched,
				      .is_group_subscriber = config->is_group_subscriber,
				      .is_replies_only = config->is_replies_only,
				      .is_connections_only = config->is_connections_only,
				      .has_no_default_sink = config->has_reverse_sources,
				      .is_persistent = selector->context->is_persistent });
	selector->subscriptions.port.accept = accept_pipe;
	for (size_t i = 0; i < config->rule_count; i++)
		if (config->rules[i].kind == ENDPOINT_CONNECT)
			subscription_set_mark_connect_rule(&selector->subscriptions, i);
	free(patterns);
}

struct sink_selector *sink_selector_create(struct sink_context *context,
					   const struct sink_selector_config *config,
					   struct error **error)
{
	struct sink_selector *selector = NEW(struct sink_selector);
	bool should_append_to_paths =
		config->write_mode == WRITE_ATOMIC_APPEND && !config->directory;

	*selector = (struct sink_selector){
		.context = context,
		.config = *config,
		.list_printer = { print_list_entry },
		.registry.files.logs = { .context = context, .write_mode = config->write_mode },
		.registry.byte_write_mode =
			should_append_to_paths ? WRITE_ATOMIC_APPEND : WRITE_REPLACE,
		.rules = memory_allocate_zeroed(config->rule_count, sizeof(struct sink_rule)),
		.real_directory =
			config->directory ? file_system_resolve_path(config->directory) : nullptr,
	};
	init_subscriptions(selector);
	*error = nullptr;
	selector->stdout_sink = sink_registry_open_fd(&selector->registry, STDOUT_FILENO, error);
	for (size_t i = 0; i < config->rule_count && !*error; i++)
		*error = init_rule(selector, &selector->rules[i], &config->rules[i]);
	if (*error) {
		sink_selector_destroy(selector);
		return nullptr;
	}
	switch_attach_port(&context->engine->pipe_switch, &selector->subscriptions.port);
	return selector;
}

void sink_selector_destroy(struct sink_selector *selector)
{
	if (!selector)
		return;
	subscription_set_clear(&selector->subscriptions);
	for (size_t i = 0; i < selector->config.rule_count; i++) {
		sink_release(selector->rules[i].sink);
		free(selector->rules[i].address);
	}
	sink_release(selector->stdout_sink);
	sink_registry_clear(&selector->registry);
	free(selector->real_directory);
	free(selector->rules);
	free(selector);
}

struct subscription_set *sink_selector_get_subscriptions(struct sink_selector *selector)
{
	return &selector->subscriptions;
}

void sink_selector_reopen_files(struct sink_selector *selector)
{
	sink_file_reopen_all(&selector->registry.files);
}

const char **sink_selector_config_get_patterns(const struct sink_selector_config *config,
					       size_t *count)
{
	const char **patterns = memory_allocate_zeroed(config->rule_count + 1, sizeof(*patterns));

	for (*count = 0; *count < config->rule_count; ++*count)
		patterns[*count] = config->rules[*count].name;
	if ((config->rule_count == 0 && !config->has_reverse_sources) || has_fallback_sink(config))
		patterns[(*count)++] = "*";
	return patterns;
}

bool sink_selector_config_has_files(const struct sink_selector_config *config)
{
	for (size_t i = 0; i < config->rule_count; i++)
		if (config->rules[i].kind == ENDPOINT_PATH)
			return true;
	return config->directory != nullptr;
}
