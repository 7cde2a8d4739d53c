/* vpipe-mux: sends sources over a link. */
#include "cli/forwarding_setup.h"
#include "cli/link_setup.h"
#include "cli/send_main.h"

static const struct program_spec spec = {
	.id = PROGRAM_MUX,
	.synopsis = "[OPTION]... [[NAME=]SOURCE]... [-- COMMAND...]",
	.summary = "Send many named streams through one pipe or connection.\n"
		   "SOURCE is a path, -, exec:COMMAND or listen:ADDR.\n"
		   "PATTERN=connect:ADDR serves the connections of a listen: at the other end.",
	.examples = "  vpipe-mux db=exec:'pg_dump app' big.iso | ssh bak vpipe-demux -d backup\n"
		    "  vpipe-mux --resume --via 'ssh bak vpipe-demux -d backup' big.iso\n"
		    "  vpipe-mux -c 7000 db=listen:5432 --lines=log log=exec:'tail -F app.log'\n"
		    "  vpipe-mux --resume=forever --via 'ssh far vpipe-demux pg=listen:15432' \\\n"
		    "      pg=connect:5432\n",
};

static struct error *run_sender(struct program *program)
{
	struct filter_config config = { .open_transport = link_setup_open_transport };
	struct error *error = link_setup_select_link(program, LINK_TO_STDOUT);

	return error ? error : forwarding_setup_run(program, config, send_main);
}

int main(int argc, char **argv)
{
	return program_main(&spec, run_sender, argc, argv);
}
