#include "link/handshake.h"

#include <endian.h>
#include <openssl/crypto.h>

#include "base/memory.h"

/* Key derivation labels. They differ so that a proof cannot be reflected to its sender. */
static const char INITIATOR_PROOF_LABEL[] = "vpipe resume";
static const char RESPONDER_PROOF_LABEL[] = "vpipe resumed";
static const char SUBFLOW_PROOF_LABEL[] = "vpipe subflow";

/* The proof depends on `generation`, so an eavesdropper cannot replay it on a new connection. */
static struct key compute_proof(const struct handshake *handshake, const char *label,
				uint32_t generation)
{
	uint32_t salt = htobe32(generation);

	return key_derive(&handshake->secret, label, (uint8_t *)&salt, sizeof(salt));
}

/* Each peer chooses its tag, so a proof is valid for one direction of one connection. */
static struct key compute_subflow_proof(const struct handshake *handshake, uint32_t prover_tag,
					uint32_t verifier_tag)
{
	uint32_t salt[] = { htobe32(prover_tag), htobe32(verifier_tag) };

	return key_derive(&handshake->secret, SUBFLOW_PROOF_LABEL, (uint8_t *)salt, sizeof(salt));
}

static bool is_proof_equal(const struct hello *hello, struct key expected)
{
	return CRYPTO_memcmp(hello->proof.bytes, expected.bytes, KEY_SIZE) == 0;
}

bool handshake_has_identity(const struct handshake *handshake)
{
	return handshake->resume_timeout_ns > 0 || handshake->is_parallel;
}

void handshake_init(struct handshake *handshake, const struct link_config *config)
{
	*handshake = (struct handshake){ .config = config };
	if (!config->is_initiator)
		return;
	handshake->resume_timeout_ns = config->resume_timeout_ns;
	handshake->is_parallel = config->is_parallel;
	if (handshake_has_identity(handshake)) {
		handshake->secret = config->secret;
		handshake_renew_identity(handshake);
	}
}

void handshake_clear(struct handshake *handshake)
{
	principal_release(handshake->principal);
	handshake->principal = nullptr;
}

void handshake_renew_identity(struct handshake *handshake)
{
	uint8_t *link_id = handshake->link_id.bytes;
	struct key derived_id = key_derive(&handshake->secret, "vpipe link id", link_id, ID_SIZE);

	handshake->secret = key_derive(&handshake->secret, "vpipe link secret", link_id, ID_SIZE);
	memcpy(link_id, derived_id.bytes, ID_SIZE);
	handshake->generation = 0;
	if (handshake->peer_state == PEER_IDENTIFIED)
		handshake->peer_state = PEER_CONTACTED;
}

/* Returns the fields that are the same on every connection of the link. */
static struct hello create_hello(const struct handshake *handshake)
{
	const struct link_config *config = handshake->config;
	uint64_t window = config->limits->window_bytes;

	return (struct hello){
		.node = config->node,
		.role = config->role,
		.allows_compression = config->allows_compression,
		.supports_manifests = config->pipe_switch->manifests != nullptr,
		.supports_holes = true,
		/* --rate counts each frame as it is sent, before the size of its batch is known. */
		.supports_batches = config->rate_limiter->rate == 0,
		.window_bytes =
			(uint32_t)(window ? MIN(window, PIPE_MIN_CAPACITY) : PIPE_MIN_CAPACITY),
		.window_messages = (uint32_t)MIN(config->limits->window_messages, UINT32_MAX),
		.pipe_count = config->pipe_count,
		.forwarding = config->forwarding,
		.timeout_ns = config->limits->timeout_ns,
		.link_id = handshake->link_id,
		.resume_timeout_ns = handshake->resume_timeout_ns,
		.generation = handshake->generation,
		.reorder_bytes =
			handshake->is_parallel
				? (uint32_t)MIN(config->memory_budget->max_bytes, UINT32_MAX)
				: 0,
	};
}

static void queue_hello(struct connection *connection, const struct hello *hello)
{
	FRAME_FIELDS(fields);

	frame_encode_hello(&fields, hello);
	connection_send_frame(connection, (struct frame_header){ .type = FRAME_HELLO }, &fields,
			      nullptr);
	connection->has_sent_hello = true;
	connection->allows_batches = hello->supports_batches;
}

static void send_hello(struct handshake *handshake, struct connection *connection,
		       uint64_t received_frame_count)
{
	const struct link_config *config = handshake->config;
	const char *label = config->is_initiator ? INITIATOR_PROOF_LABEL : RESPONDER_PROOF_LABEL;

	handshake->generation += config->is_initiator;
	struct hello hello = create_hello(handshake);

	hello.received_frame_count = received_frame_count;
	if (handshake_has_identity(handshake)) {
		hello.has_proof = handshake->peer_state == PEER_IDENTIFIED || !config->is_initiator;
		hello.proof = hello.has_proof ? compute_proof(handshake, label, hello.generation)
					      : handshake->secret;
	}
	queue_hello(connection, &hello);
	handshake->initial_window = hello.window_bytes;
}

static void send_subflow_hello(const struct handshake *handshake, struct connection *connection)
{
	struct hello hello = create_hello(handshake);

	hello.has_proof = true;
	hello.proof =
		compute_subflow_proof(handshake, connection->config.tag, connection->scanner.tag);
	queue_hello(connection, &hello);
}

bool handshake_advance_subflow(const struct handshake *handshake, struct connection *connection)
{
	enum connection_state state = connection_read_handshake(connection);

	if (connection->error != CONNECTION_OK || state < CONNECTION_WAIT_HELLO)
		return false;
	if (handshake->config->is_initiator && !connection->has_sent_hello)
		send_subflow_hello(handshake, connection);
	if (state != CONNECTION_ESTABLISHED)
		return false;
	if (!connection_is_two_way(connection) ||
	    !is_proof_equal(&connection->peer_hello,
			    compute_subflow_proof(handshake, connection->scanner.tag,
						  connection->config.tag))) {
		connection_set_error(connection, CONNECTION_REJECTED,
				     "invalid proof of the link secret");
		return false;
	}
	if (!connection->has_sent_hello)
		send_subflow_hello(handshake, connection);
	return true;
}

bool handshake_is_proof_valid(const struct handshake *handshake,
			      const struct connection *connection)
{
	const struct hello *hello = &connection->peer_hello;

	if (handshake->resume_timeout_ns == 0 || !connection_is_two_way(connection) ||
	    hello->generation <= handshake->generation)
		return false;
	if (!hello->has_proof)
		return is_proof_equal(hello, handshake->secret);
	return is_proof_equal(hello,
			      compute_proof(handshake, INITIATOR_PROOF_LABEL, hello->generation));
}

/* Rejects `connection` if this link cannot accept the peer's HELLO. */
static void check_peer_hello(const struct handshake *handshake, struct connection *connection)
{
	const struct hello *hello = &connection->peer_hello;
	enum link_role role = handshake->config->role;
	struct error *name_error = name_validate(hello->node.name);
	const char *reason = name_error ? name_error->message : nullptr;

	if (role == ROLE_SENDER && hello->role == role)
		reason = "both peers are senders; one must be vpipe-demux or chan-relay";
	else if (role == ROLE_RECEIVER && hello->role == role)
		reason = "both peers are receivers; one must be vpipe-mux or chan-relay";
	else if (role == ROLE_OBSERVER && hello->role != ROLE_RELAY)
		reason = "peer is not a chan-relay, so it has no status";
	else if (hello->role == ROLE_OBSERVER && role != ROLE_RELAY)
		reason = "peer requests --status, which only chan-relay serves";
	else if (handshake->config->needs_two_way && !handshake->is_two_way)
		reason = "listen: requires a two-way link: -c, -l, --via or --stdio";
	else if (hello->role == ROLE_RELAY && !hello->supports_manifests &&
		 forwarding_has_patterns(&handshake->config->forwarding))
		reason = "chan-relay 0.1.0 cannot route to a connect: operand of vpipe-mux "
			 "(upgrade it)";
	else if (handshake->config->is_initiator && handshake->resume_timeout_ns > 0 &&
		 !is_proof_equal(hello, compute_proof(handshake, RESPONDER_PROOF_LABEL,
						      handshake->generation)))
		reason = "peer sent an invalid resume proof";
	if (reason)
		connection_set_error(connection, CONNECTION_REJECTED, "%s", reason);
	free(name_error);
}

static void adopt_initiator_parameters(struct handshake *handshake,
				       const struct connection *connection)
{
	const struct hello *hello = &connection->peer_hello;

	handshake->generation = hello->generation;
	if (handshake->peer_state == PEER_IDENTIFIED || !handshake->is_two_way ||
	    !connection->peer_preface.is_initiator)
		return;
	handshake->link_id = hello->link_id;
	handshake->secret = hello->proof;
	handshake->resume_timeout_ns = hello->resume_timeout_ns;
	handshake->is_parallel = hello->reorder_bytes > 0;
}

static void store_peer_hello(struct handshake *handshake, const struct hello *hello)
{
	handshake->peer = *hello;
	handshake->peer.proof = (struct key){};
	strlcpy(handshake->peer_name, hello->node.name, sizeof(handshake->peer_name));
	handshake->peer.node.name = handshake->peer_name;
	if (hello->forwarding.connect_patterns) {
		strlcpy(handshake->peer_patterns, hello->forwarding.connect_patterns,
			sizeof(handshake->peer_patterns));
		handshake->peer.forwarding.connect_patterns = handshake->peer_patterns;
	}
	handshake->peer_state = PEER_IDENTIFIED;
	handshake->is_direct = handshake->config->role != ROLE_RELAY && hello->role != ROLE_RELAY;
}

bool handshake_advance(struct handshake *handshake, struct connection *connection,
		       uint64_t received_frame_count)
{
	/* What the writer of a one-way link assumes about its reader, which may be 0.1.0. */
	const struct hello one_way_hello = { .node.name = "",
					     .supports_holes =
						     handshake->config->allows_compression,
					     .role = ROLE_RECEIVER,
					     .allows_compression = true };
	enum connection_state state = connection_read_handshake(connection);

	if (handshake->peer_state == PEER_UNSEEN && state > CONNECTION_WAIT_PREFACE)
		handshake->peer_state = PEER_CONTACTED;
	if (connection->error != CONNECTION_OK)
		return false;
	if (!connection->has_sent_hello && connection_can_send_hello_first(connection))
		send_hello(handshake, connection, received_frame_count);
	if (connection->config.mode == CONNECTION_WRITE_ONLY) {
		store_peer_hello(handshake, &one_way_hello);
		return true;
	}
	if (state != CONNECTION_ESTABLISHED)
		return false;
	handshake->is_two_way = connection_is_two_way(connection);
	if (!handshake->config->is_initiator)
		adopt_initiator_parameters(handshake, connection);
	if (handshake->is_two_way && !connection->has_sent_hello)
		send_hello(handshake, connection, received_frame_count);
	check_peer_hello(handshake, connection);
	if (connection->error != CONNECTION_OK)
		return false;
	store_peer_hello(handshake, &connection->peer_hello);
	principal_release(handshake->principal);
	handshake->principal = principal_retain(connection->principal);
	return true;
}
