/* The list of a sender's pipes. */
#include "pipe/manifest.h"
#include "base/memory.h"
#include "support/test.h"

struct name_collector {
	struct manifest_visitor visitor;
	char names[16];
};

static void append_name(struct manifest_visitor *visitor, const char *name)
{
	struct name_collector *collector = CONTAINER_OF(visitor, struct name_collector, visitor);

	strlcat(collector->names, name, sizeof(collector->names));
}

TEST(missing_pipes_are_listed_in_index_order)
{
	static const struct manifest_record records[] = { { MANIFEST_RECORD_NAME, 3, "d" },
							  { MANIFEST_RECORD_NAME, 1, "b" },
							  { MANIFEST_RECORD_ADDRESSEE, 2, "c" },
							  { MANIFEST_RECORD_NAME, 0, "a" } };
	struct name_collector collector = { .visitor.visit = append_name };
	struct manifest manifest;

	manifest_init(&manifest, COUNT_OF(records) + 1);
	for (size_t i = 0; i < COUNT_OF(records); i++)
		manifest_add_name(&manifest, &records[i], true);
	manifest_mark_received(&manifest, 1);
	manifest_flush_records(&manifest);
	manifest_visit_missing(&manifest, &collector.visitor);
	assert_string_equal(collector.names, "acd");
	manifest_clear(&manifest);
}

int main()
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(missing_pipes_are_listed_in_index_order),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
