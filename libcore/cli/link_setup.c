#include "cli/link_setup.h"

#include <termios.h>
#include <unistd.h>

#include "base/memory.h"
#include "net/address.h"
#include "transport/os_connector.h"

/* A name that does not resolve is an error: it might resolve later, after this check. */
static struct error *check_listener(const struct program *program, const char *text)
{
	struct address address = address_from_text(text);
	struct address_list list;
	bool is_local = true;

	if (program_get_key(program) || program->options.authorized_keys_file ||
	    program->options.no_key)
		return nullptr;
	struct error *cause = address_resolve(&address, &list);

	for (size_t i = 0; i < list.count; i++)
		is_local &= socket_address_is_local(&list.items[i]);
	free(list.items);
	if (cause)
		return error_add_prefix(cause, "cannot listen on %s", text);
	return is_local ? nullptr : program_require_key(program, text);
}

struct error *link_setup_check_links(const struct program *program)
{
	const struct options *options = &program->options;
	bool has_outgoing_link = options_has_outgoing_link(options);

	for (size_t i = 0; i < options->link_count; i++) {
		const struct link_spec *link = &options->links[i];
		struct error *error =
			link->kind == LINK_LISTEN ? check_listener(program, link->text) : nullptr;

		if (error)
			return error;
	}
	if (options->resume_timeout_ns > 0 && !has_outgoing_link)
		return USAGE_ERROR(
			"--resume requires -c or --via; the accepting side needs no option");
	if (options->parallel_count > 0 && !has_outgoing_link)
		return USAGE_ERROR(
			"--parallel requires -c or --via; the accepting side needs no option");
	return nullptr;
}

static struct error *reject_terminal(const char *action, int fd)
{
	/* An XOFF in the peer's frames may have stopped output; TCOON alone does not resume it. */
	if (tcgetpgrp(fd) == getpgrp() && tcflow(fd, TCOOFF) == 0)
		tcflow(fd, TCOON);
	return USAGE_ERROR("will not %s a terminal: pipe or redirect %s (or use ssh -T), or give "
			   "-c, -l or --via",
			   action, fd == STDIN_FILENO ? "stdin" : "stdout");
}

struct error *link_setup_select_link(struct program *program, enum link_spec_kind default_kind)
{
	struct options *options = &program->options;

	if (options->link_count > 1)
		return USAGE_ERROR("only one of -c, -l, --via and --stdio is allowed (chan-relay "
				   "joins several links)");
	if (options->link_count == 0)
		ARRAY_APPEND(options->links, options->link_count,
			     (struct link_spec){ default_kind, nullptr });
	enum link_spec_kind kind = options->links->kind;

	if ((kind == LINK_TO_STDOUT || kind == LINK_ON_STDIO) && isatty(STDOUT_FILENO))
		return reject_terminal("write frames to", STDOUT_FILENO);
	if (kind == LINK_FROM_STDIN && isatty(STDIN_FILENO))
		return reject_terminal("read frames from", STDIN_FILENO);
	return link_setup_check_links(program);
}

struct connector *link_setup_create_connector(struct program *program)
{
	return os_connector_create(&program->runtime.transports, program_get_key(program),
				   program->options.no_key);
}

struct transport *link_setup_open_transport(struct program *program, const struct filter_config *,
					    struct transport_config config, struct task *owner)
{
	const struct options *options = &program->options;

	config.allows_compression = !options->no_compress;
	config.is_persistent &= options->links->kind == LINK_LISTEN;
	config.resume_timeout_ns = options->resume_timeout_ns;
	config.max_connection_count = (size_t)options->parallel_count;
	struct link_manager *link_manager = link_manager_create(
		&program->runtime.engine, link_setup_create_connector(program), &config, owner);
	struct transport *transport = &link_manager->transport;

	if (link_manager_add_link(link_manager, options->links))
		return transport;
	transport->destroy(transport, EXIT_FAILURE);
	return nullptr;
}
