#include "cli/forwarding_setup.h"

#include "base/checksum.h"
#include "base/memory.h"

struct forwarding_operands {
	struct source_spec *listeners; /* of vpipe-demux */
	size_t listener_count;
	struct endpoint *connect_rules; /* of vpipe-mux */
	size_t connect_rule_count;
	char *connect_patterns;
	struct string_list names; /* of either kind; it owns the strings */
	struct string_list others;
	uint32_t checksum;
};

static struct error *add_listener(struct forwarding_operands *operands, const char *operand)
{
	struct source_spec spec = {
		.info = { .size = SIZE_UNKNOWN, .expected_count = 1, .is_duplex = true }
	};
	struct error *error = endpoint_parse_source(operand, &spec.endpoint);

	spec.info.name = spec.endpoint.name;
	string_list_append(&operands->names, spec.endpoint.name);
	ARRAY_APPEND(operands->listeners, operands->listener_count, spec);
	return error;
}

static struct error *add_connect_rule(struct forwarding_operands *operands, const char *operand,
				      const struct options *options)
{
	struct endpoint rule;
	struct error *error = endpoint_parse_sink(operand, &rule);

	string_list_append(&operands->names, rule.name);
	ARRAY_APPEND(operands->connect_rules, operands->connect_rule_count, rule);
	if (!error)
		error = endpoint_check_ambiguity(operand);
	if (error)
		return error;
	if (options->links->kind == LINK_TO_STDOUT)
		return USAGE_ERROR("connect: requires a two-way link: -c, -l, --via or --stdio");
	if (operands->connect_patterns)
		text_append(&operands->connect_patterns, "%c%s", CONNECT_PATTERN_SEPARATOR,
			    rule.name);
	else
		operands->connect_patterns = text_copy(rule.name);
	return strlen(operands->connect_patterns) > MAX_CONNECT_PATTERNS_LENGTH
		       ? USAGE_ERROR("the connect: patterns of vpipe-mux exceed %zu bytes in total",
				     MAX_CONNECT_PATTERNS_LENGTH)
		       : nullptr;
}

static struct error *add_operand(struct forwarding_operands *operands, const char *operand,
				 const struct program *program)
{
	enum endpoint_kind kind = endpoint_classify_operand(operand);
	bool is_sender = program->spec->id == PROGRAM_MUX;

	/* The lowest bit is set, since 0 stands for no such operand. */
	if (kind == ENDPOINT_LISTEN || kind == ENDPOINT_CONNECT)
		operands->checksum = 1 | checksum_update(operands->checksum,
							 (const uint8_t *)operand, strlen(operand));
	if (kind == ENDPOINT_CONNECT && is_sender)
		return add_connect_rule(operands, operand, &program->options);
	if (kind == ENDPOINT_LISTEN && !is_sender)
		return add_listener(operands, operand);
	string_list_append(&operands->others, operand);
	return nullptr;
}

static struct error *parse_operands(struct forwarding_operands *operands,
				    const struct program *program)
{
	const struct string_list *list = &program->options.operands;

	for (size_t i = 0; i < list->count; i++) {
		struct error *cause = add_operand(operands, list->strings[i], program);

		if (!cause)
			continue;
		struct error *error = USAGE_ERROR("%s: %s", list->strings[i], cause->message);

		free(cause);
		return error;
	}
	const char *duplicate = string_list_find_duplicate(&operands->names);

	return duplicate ? USAGE_ERROR(
				   "two %s operands are named %s",
				   operands->listener_count > 0 ? "listen:" : "connect:", duplicate)
			 : nullptr;
}

static void clear_operands(struct forwarding_operands *operands)
{
	for (size_t i = 0; i < operands->names.count; i++)
		free((char *)operands->names.strings[i]);
	free(operands->names.strings);
	free(operands->others.strings);
	free(operands->listeners);
	free(operands->connect_rules);
	free(operands->connect_patterns);
}

struct error *forwarding_setup_run(struct program *program, struct filter_config config,
				   struct error *(*main_function)(struct program *program,
								  struct string_list operands,
								  struct filter_config config))
{
	struct forwarding_operands operands = {};
	struct error *error = parse_operands(&operands, program);
	struct source_set_config sources = { operands.listeners,
					     .spec_count = operands.listener_count };
	struct sink_selector_config sinks = { operands.connect_rules, operands.connect_rule_count,
					      .is_connections_only = true };

	config.forwarding = (struct forwarding){ operands.checksum, operands.connect_patterns };
	config.reverse_sources = sources.spec_count > 0 ? &sources : nullptr;
	config.reverse_sinks = sinks.rule_count > 0 ? &sinks : nullptr;
	if (!error)
		error = main_function(program, operands.others, config);
	clear_operands(&operands);
	return error;
}
