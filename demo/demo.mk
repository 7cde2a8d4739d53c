.PHONY: demo

demo: | $(AFTER_DEPS)
	@$(MAKE) $(PARALLEL) -s all
	@PATH="$(abspath $(BUILD))/bin:$$PATH" demo/run
