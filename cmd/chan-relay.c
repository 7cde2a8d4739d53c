/* chan-relay: forwards pipes between links and groups. */
#include "cli/relay_main.h"
#include "cli/status_client.h"

static const struct program_spec spec = {
	.id = PROGRAM_RELAY,
	.synopsis = "[OPTION]...",
	.summary = "Forward pipes between links and groups, to the subscribers of their names.\n"
		   "-l, -c, --via and --group may each be repeated.",
	.examples = "  chan-relay --key k -l 0.0.0.0:7000 -c site-b:7000 --group 239.1.1.1:7001\n"
		    "  chan-relay --key k -l 0.0.0.0:7000 --dht 7100 --bootstrap seed:7100\n"
		    "  chan-relay --key k --status 7000 --dot | dot -Tsvg >relay.svg\n",
};

static struct error *run_relay_or_status_client(struct program *program)
{
	const struct options *options = &program->options;

	if (options->operands.count > 0 || options->command)
		return USAGE_ERROR("%s: a relay takes no sources, sinks or command",
				   options->command ? options->command[0]
						    : options->operands.strings[0]);
	return options->status_address ? status_client_main(program) : relay_main(program);
}

int main(int argc, char **argv)
{
	return program_main(&spec, run_relay_or_status_client, argc, argv);
}
