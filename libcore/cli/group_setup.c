#include "cli/group_setup.h"

#include "base/memory.h"
#include "session/group_session.h"

static struct error *resolve_group_address(struct program *program, const char *text,
					   struct group_address *address)
{
	struct error *error = group_address_resolve(text, program->options.interface, address);

	/* A service may start before its network does, so multicast_io waits for that. */
	if (error && (error->code != ERROR_SYSTEM || !program_is_persistent(program)))
		return error_add_prefix(error, "%s", text);
	free(error);
	return address->is_loopback ? program_require_loopback_key(program, text)
				    : program_require_key(program, text);
}

struct error *group_setup_build_config(struct program *program, const char *text,
				       struct multicast_io_config *config)
{
	const struct options *options = &program->options;
	struct group_config *settings = &config->settings;

	*config = (struct multicast_io_config){ .settings = group_get_default_config(),
						.ttl = (uint8_t)options->ttl };
	if (options->rate > 0 && options->min_rate > options->rate)
		return USAGE_ERROR("--min-rate is above --rate, so no receiver could reach it");
	struct error *error = resolve_group_address(program, text, &config->group_address);
	size_t max_datagram_size = MAX(config->group_address.max_datagram_size, MIN_DATAGRAM_SIZE);

	if (!error && options->datagram_size > max_datagram_size)
		return USAGE_ERROR("--datagram: the MTU of %s allows at most %zu bytes",
				   config->group_address.interface, max_datagram_size);
	settings->key = program_get_group_key(program);
	settings->limits = options->limits;
	settings->min_rate = options->min_rate;
	settings->cache_size =
		options->cache_bytes > 0 ? options->cache_bytes : settings->cache_size;
	settings->datagram_size = options->datagram_size > 0
					  ? options->datagram_size
					  : MIN(settings->datagram_size, max_datagram_size);
	settings->forbids_compression = options->no_compress;
	return error;
}

struct error *group_setup_parse_operands(struct program *program,
					 struct multicast_io_config *config,
					 struct string_list *other_operands)
{
	const struct string_list *operands = &program->options.operands;

	if (operands->count == 0)
		return USAGE_ERROR("missing GROUP operand, such as 239.1.1.1:7001 (see --help)");
	*other_operands = (struct string_list){ operands->strings + 1, operands->count - 1 };
	return group_setup_build_config(program, operands->strings[0], config);
}

struct transport *group_setup_open_transport(struct program *program,
					     const struct filter_config *filter,
					     struct transport_config config, struct task *owner)
{
	struct runtime *runtime = &program->runtime;
	struct network *network = multicast_io_open(&runtime->transports, filter->group,
						    config.role == ROLE_RECEIVER);

	if (!network)
		return nullptr;
	return group_session_create(&runtime->engine, network, program->options.operands.strings[0],
				    filter->group->settings, &config, owner);
}
