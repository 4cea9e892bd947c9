# `make test-browser` drives the web UI in Chromium, which it finds on PATH. SCREENSHOTS=DIR keeps a picture of each page.
.PHONY: test-browser
test-browser:
	SCREENSHOTS="$(abspath $(SCREENSHOTS))" go test -tags browser -count=1 -run Browser ./internal/server/web
