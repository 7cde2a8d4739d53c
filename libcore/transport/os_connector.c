#include "transport/os_connector.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "net/async_connect.h"
#include "net/listener.h"
#include "net/peer_user.h"
#include "os/descriptor.h"
#include "os/stderr_forwarder.h"
#include "os/terminal.h"
#include "session/link_manager.h"
#include "transport/handover.h"
#include "transport/ssh_master_checker.h"
#include "transport/via_command.h"

/* Without a terminal, ssh would open a password dialog for each subflow. */
static const char DISABLE_ASKPASS_SCRIPT[] =
	"export SSH_ASKPASS_REQUIRE=${SSH_ASKPASS_REQUIRE:-never}; ";

/* A command that has failed, and whose stderr is read from then on. It outlives its dialers. */
struct monitored_command {
	const char *command;
	struct stderr_forwarder *forwarder;
};

struct os_connector {
	struct connection_io_set set;
	struct task accept_task;
	struct task revocation_task;
	struct listener **listeners;
	size_t listener_count;
	struct handover *handover; /* nullptr unless stdin is a link */
	struct monitored_command *monitored_commands;
	size_t monitored_count;
	struct ssh_master_checker *master_checker;
	bool should_check_peer_user;
};

struct os_dialer {
	struct dialer base;
	struct os_connector *connector;
	struct task *owner;

	struct address address;
	struct address_text label;
	struct async_connect *request;

	const char *command;
	char *command_label;
	struct process_tree command_tree; /* of the latest run */
};

static struct os_connector *get_connector(struct connector *connector)
{
	return CONTAINER_OF(connector, struct os_connector, set.connector);
}

static struct os_dialer *get_dialer(struct dialer *dialer)
{
	return CONTAINER_OF(dialer, struct os_dialer, base);
}

static struct connection *open_socket(struct os_connector *connector, int fd,
				      struct connection_io_config config)
{
	config.kind = CHANNEL_SOCKET;
	config.input_fd = config.output_fd = fd;
	return connection_io_open(&connector->set, &config);
}

static struct connection *connect_socket(struct dialer *base, struct id resume_id,
					 struct error **error)
{
	struct os_dialer *dialer = get_dialer(base);
	struct transport_context *context = dialer->connector->set.context;

	if (!dialer->request)
		dialer->request =
			async_connect_start(context->resolver_pool, &dialer->address,
					    context->engine->limits.timeout_ns, dialer->owner);
	int fd = async_connect_poll(&dialer->request, error);

	*error = error_add_prefix(*error, "cannot connect");
	if (fd < 0)
		return nullptr;
	if (dialer->connector->should_check_peer_user)
		*error = peer_user_check_server(fd);
	if (!*error)
		return open_socket(
			dialer->connector, fd,
			(struct connection_io_config){ .mode = CONNECTION_INITIATOR,
						       .resume_id = resume_id,
						       .is_subflow = base->is_for_subflow });
	close(fd);
	return nullptr;
}

static struct stderr_forwarder *find_forwarder(const struct os_dialer *dialer)
{
	const struct os_connector *connector = dialer->connector;

	for (size_t i = 0; i < connector->monitored_count; i++)
		if (connector->monitored_commands[i].command == dialer->command)
			return connector->monitored_commands[i].forwarder;
	return nullptr;
}

/*
 * ssh exits with 255 for a refused login and for a network failure alike, so only its message tells
 * them apart. A command that has never failed keeps our stderr, which may be a terminal.
 */
static bool diagnose_login_failure(struct dialer *base)
{
	struct os_dialer *dialer = get_dialer(base);
	struct os_connector *connector = dialer->connector;
	struct stderr_forwarder *forwarder = find_forwarder(dialer);
	struct error *error = nullptr;

	if (forwarder) {
		char *output = stderr_forwarder_pop_recent_output(forwarder);
		bool is_refused = via_command_is_login_refusal(output);

		free(output);
		return is_refused;
	}
	forwarder = stderr_forwarder_create(dialer->owner->scheduler, &error);
	if (forwarder)
		ARRAY_APPEND(connector->monitored_commands, connector->monitored_count,
			     ((struct monitored_command){ dialer->command, forwarder }));
	free(error); /* the next failure tries again */
	return false;
}

static struct connection *run_command(struct dialer *base, struct id resume_id,
				      struct error **error)
{
	struct os_dialer *dialer = get_dialer(base);
	struct connection_io_set *set = &dialer->connector->set;
	struct child_pipe stdin_pipe = child_pipe_open(TO_CHILD, error);
	struct child_pipe stdout_pipe = child_pipe_open(FROM_CHILD, error);
	struct stderr_forwarder *forwarder =
		base->is_for_subflow ? nullptr : find_forwarder(dialer);
	struct child_descriptor redirections[] = {
		{ stdin_pipe.child_fd, STDIN_FILENO },
		{ stdout_pipe.child_fd, STDOUT_FILENO },
		{ forwarder ? stderr_forwarder_get_input(forwarder) : -1, STDERR_FILENO }
	};
	/* Every further run would repeat the banner of the first, or its error. */
	bool discards_stderr =
		base->is_for_subflow && set->context->engine->log->level < LOG_LEVEL_EVENT;
	char *command = text_format("%s%s", base->is_for_subflow ? DISABLE_ASKPASS_SCRIPT : "",
				    dialer->command);
	struct child_spec spec = { .role = base->is_for_subflow ? CHILD_SUBFLOW : CHILD_TRANSPORT,
				   .shell_command = command,
				   .descriptors = redirections,
				   .descriptor_count = COUNT_OF(redirections) -
						       !(discards_stderr || forwarder) };

	if (forwarder) /* the output of earlier runs says nothing about this one */
		free(stderr_forwarder_pop_recent_output(forwarder));
	struct child *child =
		*error ? nullptr : child_spawn(set->context->spawner, &spec, dialer->owner, error);

	free(command);
	descriptor_close_fd(stdin_pipe.child_fd);
	descriptor_close_fd(stdout_pipe.child_fd);
	if (!child) {
		descriptor_close_fd(stdin_pipe.parent_fd);
		descriptor_close_fd(stdout_pipe.parent_fd);
		return nullptr;
	}
	struct connection *connection = connection_io_open(
		set, &(struct connection_io_config){ CHANNEL_COMMAND, stdout_pipe.parent_fd,
						     stdin_pipe.parent_fd, CONNECTION_INITIATOR,
						     resume_id, base->is_for_subflow,
						     .command = child });

	if (base->is_for_subflow)
		ssh_master_checker_add_command(dialer->connector->master_checker, dialer->command);
	dialer->command_tree = child_get_process_tree(child);
	child_remove_waiter(child, dialer->owner);
	return connection;
}

static bool is_prompting(struct dialer *dialer)
{
	return terminal_has_prompt(&get_dialer(dialer)->command_tree);
}

static void destroy_dialer(struct dialer *dialer)
{
	async_connect_destroy(get_dialer(dialer)->request);
	free(get_dialer(dialer)->command_label);
	free(get_dialer(dialer));
}

static struct dialer *create_dialer(struct connector *connector, const struct link_spec *spec,
				    struct task *owner)
{
	struct os_dialer *dialer = NEW(struct os_dialer);

	dialer->connector = get_connector(connector);
	dialer->owner = owner;
	if (spec->kind == LINK_VIA) {
		dialer->command = spec->text;
		dialer->command_label = via_command_format_label(spec->text);
		dialer->base = (struct dialer){ dialer->command_label, run_command, is_prompting,
						.destroy = destroy_dialer,
						.diagnose_login_failure = diagnose_login_failure };
	} else {
		dialer->address = address_from_text(spec->text);
		dialer->label = address_format(&dialer->address);
		dialer->base = (struct dialer){ dialer->label.text, connect_socket, nullptr,
						.destroy = destroy_dialer };
	}
	return &dialer->base;
}

static void run_accept_task(struct task *task)
{
	struct os_connector *connector = CONTAINER_OF(task, struct os_connector, accept_task);
	bool should_check_user =
		connector->should_check_peer_user && !connector->set.context->authorized_keys;

	for (size_t i = 0; i < connector->listener_count; i++) {
		struct socket_address peer;
		int fd = listener_accept(connector->listeners[i], &peer);

		if (fd < 0)
			continue;
		struct address_text label = socket_address_format(&peer);
		struct incoming_connection incoming = {
			open_socket(connector, fd,
				    (struct connection_io_config){ .mode = CONNECTION_RESPONDER }),
			ORIGIN_LISTENER, label.text,
			should_check_user ? peer_user_check_client(fd) : nullptr
		};

		link_manager_accept_connection(connector->set.connector.manager, &incoming);
	}
}

/* Links come first, since they can tell their peers the reason. */
static void run_revocation_task(struct task *task)
{
	struct os_connector *connector = CONTAINER_OF(task, struct os_connector, revocation_task);

	link_table_close_revoked_links(&connector->set.connector.manager->table);
	connection_io_set_fail_revoked(&connector->set);
}

static bool is_stdout_storage()
{
	struct stat status;

	return fstat(STDOUT_FILENO, &status) == 0 &&
	       descriptor_classify_mode(status.st_mode) == DESCRIPTOR_STORAGE;
}

static void open_stdio(struct os_connector *connector, enum link_spec_kind kind)
{
	struct connection_io_config config = { CHANNEL_INHERITED, STDIN_FILENO, STDOUT_FILENO,
					       .mode = CONNECTION_RESPONDER };
	struct incoming_connection incoming = { .origin = ORIGIN_STDIN, .label = "stdin" };

	if (kind == LINK_FROM_STDIN)
		config.mode = CONNECTION_READ_ONLY;
	if (kind == LINK_TO_STDOUT) {
		config.mode = CONNECTION_WRITE_ONLY;
		config.input_fd = -1;
		incoming.origin = is_stdout_storage() ? ORIGIN_STDOUT_FILE : ORIGIN_STDOUT;
		incoming.label = "stdout";
	} else {
		connector->handover = handover_create(&connector->set);
		config.handover_hook = handover_get_hook(connector->handover);
	}
	incoming.connection = connection_io_open(&connector->set, &config);
	link_manager_accept_connection(connector->set.connector.manager, &incoming);
}

static struct error *start_listening(struct connector *base, const struct link_spec *spec)
{
	struct os_connector *connector = get_connector(base);
	struct transport_context *context = connector->set.context;

	if (spec->kind != LINK_LISTEN) {
		open_stdio(connector, spec->kind);
		return nullptr;
	}
	struct address address = address_from_text(spec->text);
	struct error *error = nullptr;
	struct listener *listener = listener_open(&address, &context->listen_prefetch, SOCK_STREAM,
						  &connector->accept_task, context->cleanup_process,
						  context->engine->log, &error);

	if (!listener)
		return error;
	log_event(context->engine->log, "listening on %s", address_format(&address).text);
	ARRAY_APPEND(connector->listeners, connector->listener_count, listener);
	return nullptr;
}

static struct error *listen_for_handover(struct connector *connector, const struct id *link_id,
					 bool is_resumable)
{
	return handover_listen(get_connector(connector)->handover, link_id, is_resumable);
}

static void stop_listening(struct connector *base)
{
	struct os_connector *connector = get_connector(base);

	while (connector->listener_count > 0)
		listener_close(connector->listeners[--connector->listener_count]);
	if (connector->handover)
		handover_stop_listening(connector->handover);
}

static void fill_random(struct connector *, void *buffer, size_t size)
{
	arc4random_buf(buffer, size);
}

static void destroy_connector(struct connector *base, int exit_status)
{
	struct os_connector *connector = get_connector(base);

	connection_io_set_clear(&connector->set);
	if (connector->handover)
		handover_destroy(connector->handover, exit_status);
	task_cancel(&connector->accept_task);
	ssh_master_checker_destroy(connector->master_checker);
	task_cancel(&connector->revocation_task);
	if (connector->set.context->authorized_keys)
		connector->set.context->authorized_keys->observer = nullptr;
	for (size_t i = 0; i < connector->monitored_count; i++)
		stderr_forwarder_destroy(connector->monitored_commands[i].forwarder);
	free(connector->monitored_commands);
	free(connector->listeners);
	free(connector);
}

struct connector *os_connector_create(struct transport_context *context, const struct key *key,
				      bool trusts_all_users)
{
	struct os_connector *connector = NEW(struct os_connector);

	connector->set = (struct connection_io_set){
		.connector = { start_listening, listen_for_handover, stop_listening, create_dialer,
			       fill_random, .destroy = destroy_connector },
		.context = context,
		.key = key,
	};
	connector->should_check_peer_user = !key && !trusts_all_users;
	connector->master_checker = ssh_master_checker_create(context);
	task_init(&connector->accept_task, context->engine->scheduler, run_accept_task);
	task_init(&connector->revocation_task, context->engine->scheduler, run_revocation_task);
	if (context->authorized_keys)
		context->authorized_keys->observer = &connector->revocation_task;
	return &connector->set.connector;
}
