# The tests. tests/README.md describes the targets.

TESTS = $(wildcard tests/bats/*.bats tests/sim/*.c tests/unit/*.c tests/fuzz/*.c)
BUILDS = plain sanitized
SEEDS = 100000
SEED_FACTOR = 20
SOAK_SECONDS = 1200
FUZZ_SECONDS = 600

BUILD_plain = $(BUILD)
BUILD_sanitized = $(BUILD)/sanitized
SANITIZE = -O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
# gcc's shared UBSan ignores log_path, and its shared ASan refuses to follow a preloaded library.
STATIC_SANITIZERS = $(if $(findstring clang,$(shell $(CC) --version)),,-static-libasan -static-libubsan)

SUPPORT = $(BUILD)/libsupport.a
SUPPORT_OBJECTS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/support/*.c))
TOOLS = $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/tools/*.c)) \
	$(patsubst tests/preload/%.c,$(BUILD)/tools/%.so,$(wildcard tests/preload/*.c)) \
	$(BUILD)/bench/delayline
FUZZ_MAIN = $(BUILD)/tests/fuzz/replay/main.o
LINK_TEST = $(LINK) -o $@ $^ $(LIBRARIES) -lcmocka $(LDLIBS)
test_binaries = $(patsubst %.c,$(BUILD)/%,$(wildcard $(1)))

.PHONY: check simulate soak fuzz test-programs build-plain build-sanitized

check: | $(AFTER_DEPS)
	@$(MAKE) $(PARALLEL) -s $(BUILDS:%=build-%)
	@tests/run $(foreach name,$(BUILDS),-b $(BUILD_$(name))) $(TESTS)

# Whole systems get SEEDS. The others each have a count that suits their cost, which is multiplied.
simulate: SIMULATE = VPIPE_TEST_SECONDS=0 $(MAKE) --no-print-directory check BUILDS=plain
simulate:
	@VPIPE_SEED_FACTOR=$(SEED_FACTOR) $(SIMULATE) \
		TESTS='$(filter-out %/systems.c,$(wildcard tests/sim/*.c))'
	@VPIPE_SEEDS=$(SEEDS) $(SIMULATE) TESTS=tests/sim/systems.c

soak: all
	@tests/soak $(BUILD) $(SOAK_SECONDS)
	@tests/soak-redelivery $(BUILD) $$(($(SOAK_SECONDS) / 4))

# Fuzzer output stays under $(BUILD)/fuzz: new inputs in corpus/, and failing inputs beside it.
fuzz: FUZZERS = $(basename $(notdir $(filter tests/fuzz/%,$(TESTS))))
fuzz: | $(AFTER_DEPS)
	@$(MAKE) $(PARALLEL) -s test-programs TESTS='$(FUZZERS:%=tests/fuzz/%.c)' BUILD=$(BUILD)/fuzz \
		CC=clang-22 CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' LDFLAGS=-fsanitize=fuzzer FUZZ_MAIN=
	set -e; for name in $(FUZZERS); do \
		mkdir -p $(BUILD)/fuzz/corpus/$$name tests/fuzz/corpus/$$name; \
		$(BUILD)/fuzz/tests/fuzz/$$name -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
			-verbosity=0 -print_final_stats=1 -artifact_prefix=$(BUILD)/fuzz/$$name- \
			$(BUILD)/fuzz/corpus/$$name tests/fuzz/corpus/$$name; \
	done

build-plain: test-programs

# A position-independent program would relocate megabytes of sanitizer metadata at each start.
build-sanitized:
	@$(MAKE) test-programs BUILD=$(BUILD_sanitized) CFLAGS='$(SANITIZE)' \
		LDFLAGS='$(STATIC_SANITIZERS) -no-pie'

test-programs: $(call test_binaries,$(filter %.c,$(TESTS))) \
	$(if $(filter %.bats,$(TESTS)),$(PROGRAMS) $(TOOLS))

$(BUILD)/tests/%.o: PROJECT_CPPFLAGS += -Itests

$(SUPPORT): $(SUPPORT_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(call test_binaries,tests/unit/*.c tests/sim/*.c): %: %.o $(SUPPORT) $(CORE)
	$(LINK_TEST)

$(call test_binaries,tests/fuzz/*.c): %: %.o $(FUZZ_MAIN) $(SUPPORT) $(CORE)
	$(LINK_TEST)

$(BUILD)/tools/%: $(BUILD)/tests/tools/%.o $(SUPPORT) $(CORE)
	@mkdir -p $(@D)
	$(LINK_TEST)

FUSE_CPPFLAGS = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags fuse3))
$(BUILD)/tests/tools/limited-fs.o: PROJECT_CPPFLAGS += $(FUSE_CPPFLAGS)
$(BUILD)/tools/limited-fs: LIBRARIES += -lfuse3

# Never sanitized, since the shells and commands that a program starts load it too.
$(BUILD)/tools/%.so: tests/preload/%.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(PROJECT_CFLAGS) -O2 -shared -fPIC -o $@ $< -ldl
