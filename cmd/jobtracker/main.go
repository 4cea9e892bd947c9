// Command jobtracker is the server, the node manager and the command-line client.
package main

import (
	"os"

	"example.com/jobtracker/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args))
}
