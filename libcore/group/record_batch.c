#include "group/record_batch.h"

#include <string.h>

#include "base/memory.h"

constexpr size_t MAX_FIELDS_SIZE = 20; /* the fixed fields of a FEEDBACK */
constexpr size_t MAX_ENVELOPE_SIZE = DATAGRAM_PREFIX_SIZE + DATAGRAM_NONCE_SIZE + DATAGRAM_MAC_SIZE;

void record_batch_init(struct record_batch *batch, struct group_state *group,
		       enum datagram_type type, encode_fields_fn *encode_fields,
		       struct task *flush_task)
{
	struct network *network = group->network;
	uint64_t tag = network->get_random(network);

	batch->group = group;
	batch->type = type;
	batch->encode_fields = encode_fields;
	batch->flush_task = flush_task;
	encryptor_init(&batch->encryptor, group->config.key, tag, network->get_random(network));
}

void record_batch_clear(struct record_batch *batch)
{
	encryptor_clear(&batch->encryptor);
}

uint64_t record_batch_get_tag(const struct record_batch *batch)
{
	return batch->encryptor.next_header.tag;
}

size_t record_batch_get_capacity(const struct record_batch *batch)
{
	return MIN(batch->group->config.datagram_size - MAX_ENVELOPE_SIZE - MAX_FIELDS_SIZE,
		   sizeof(batch->records));
}

void record_batch_send_datagram(struct record_batch *batch)
{
	uint8_t datagram[MAX_ENVELOPE_SIZE + MAX_FIELDS_SIZE + MAX_RECORD_SIZE];
	struct writer writer = writer_create(datagram, sizeof(datagram));
	struct network *network = batch->group->network;

	encryptor_begin_datagram(&batch->encryptor, &writer, batch->type);
	batch->encode_fields(batch, &writer);
	writer_write_bytes(&writer, batch->records, batch->size);
	encryptor_end_datagram(&batch->encryptor, &writer);
	batch->size = 0;
	network->send(network, batch->destination, writer.data, writer.size, writer.size);
}

void record_batch_flush_records(struct record_batch *batch)
{
	if (batch->size > 0)
		record_batch_send_datagram(batch);
}

void record_batch_add_record(struct record_batch *batch, const struct record *record)
{
	uint8_t buffer[MAX_RECORD_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));

	record_encode(&writer, record);
	if (batch->size + writer.size > record_batch_get_capacity(batch))
		record_batch_flush_records(batch);
	memcpy(batch->records + batch->size, writer.data, writer.size);
	batch->size += writer.size;
	task_wake(batch->flush_task);
}
