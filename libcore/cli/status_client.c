#include "cli/status_client.h"

#include <string.h>
#include <unistd.h>

#include "base/byte_queue.h"
#include "base/json.h"
#include "base/memory.h"
#include "cli/link_setup.h"
#include "os/descriptor.h"
#include "route/relay_status.h"
#include "route/status_format.h"

constexpr size_t MAX_STATUS_BYTES = 256 * MIB;

struct status_client {
	struct task task;
	struct program *program;
	struct transport *transport;
	struct port port;
	struct pipe *pipe;
	struct byte_queue json_text;
	bool is_complete;
};

static bool should_accept_pipe(struct port *port, const struct pipe_info *info)
{
	return !CONTAINER_OF(port, struct status_client, port)->pipe &&
	       strcmp(info->name, STATUS_PIPE_NAME) == 0;
}

static void accept_status_pipe(struct port *port, struct pipe *pipe)
{
	struct status_client *client = CONTAINER_OF(port, struct status_client, port);

	client->pipe = pipe;
	pipe_attach_consumer(pipe, &client->task);
}

static void read_status_pipe(struct status_client *client)
{
	struct pipe *pipe = client->pipe;
	struct chunk chunk;

	while (pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk))
		byte_queue_push_slice(&client->json_text, chunk.slice);
	pipe_mark_consumed(pipe, pipe->dequeued);
	if (pipe->state == PIPE_OPEN && client->json_text.size <= MAX_STATUS_BYTES)
		return;
	client->is_complete = pipe->state == PIPE_ENDED;
	pipe_detach_consumer(pipe);
	client->pipe = nullptr;
	client->transport->shut_down(client->transport);
}

static void status_client_run_task(struct task *task)
{
	struct status_client *client = CONTAINER_OF(task, struct status_client, task);

	if (client->pipe)
		read_status_pipe(client);
	if (client->program->is_interrupted || client->transport->is_done(client->transport))
		event_loop_stop(&client->program->runtime.loop);
}

static char *format_status(const json_t *status, const struct options *options)
{
	if (!options->json)
		return options->dot ? status_format_dot(status) : status_format_tables(status);
	char *text = json_to_text(status, JSON_INDENT(2));

	text_append(&text, "\n");
	return text;
}

static size_t read_text(void *buffer, size_t size, void *queue)
{
	return byte_queue_read_bytes(queue, buffer, size);
}

static struct error *print_status(struct status_client *client)
{
	const struct options *options = &client->program->options;
	json_t *status = client->is_complete
				 ? json_load_callback(read_text, &client->json_text, 0, nullptr)
				 : nullptr;
	char *text = status ? format_status(status, options) : nullptr;
	int write_errno = text ? descriptor_write_text(STDOUT_FILENO, text) : 0;
	bool is_missing = !text && client->program->runtime.engine.transfers.error_count == 0;

	free(text);
	json_decref(status);
	if (is_missing)
		return error_create(ERROR_REMOTE, "%s: no status received",
				    options->status_address);
	return write_errno ? error_create_from_errno(write_errno, "cannot write the status")
			   : nullptr;
}

static struct error *query_relay(struct status_client *client)
{
	struct program *program = client->program;
	struct link_manager *link_manager = link_manager_create(
		&program->runtime.engine, link_setup_create_connector(program),
		&(struct transport_config){ .role = ROLE_OBSERVER }, &client->task);

	client->transport = &link_manager->transport;
	switch_attach_port(&program->runtime.engine.pipe_switch, &client->port);
	link_manager_add_link(link_manager,
			      &(struct link_spec){ LINK_CONNECT, program->options.status_address });
	event_loop_dispatch(&program->runtime.loop);
	if (client->pipe)
		pipe_detach_consumer(client->pipe);
	client->transport->destroy(client->transport, EXIT_SUCCESS);
	switch_detach_port(&client->port);
	return print_status(client);
}

struct error *status_client_main(struct program *program)
{
	const struct options *options = &program->options;
	struct status_client client = { .program = program,
					.port = { .can_accept = should_accept_pipe,
						  .accept = accept_status_pipe } };

	if (options->link_count + options->groups.count > 0 || options->dht_port ||
	    options->bootstrap_addresses.count > 0)
		return USAGE_ERROR("--status queries a relay, and cannot be combined with -l, -c, "
				   "--via, --group or --dht");
	if (options->json && options->dot)
		return USAGE_ERROR("--json and --dot are mutually exclusive");
	struct error *error = program_start_runtime(program, &client.task, status_client_run_task);

	byte_queue_init(&client.json_text);
	if (!error)
		error = query_relay(&client);
	byte_queue_clear(&client.json_text);
	program_stop_runtime(program);
	return error;
}
