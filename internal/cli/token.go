package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/daemon/auth"
)

func (a *app) tokenCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "token",
		Aliases: []string{"tokens"},
		Short:   "Create, list and revoke users' tokens",
		Example: "  jobtracker token create --user etl --groups data\n  jobtracker token list",
	}
	command.AddCommand(a.tokenCreateCommand(), a.tokenListCommand(), a.tokenRevokeCommand(), a.tokenSelfCommand())
	return command
}

func (a *app) tokenCreateCommand() *cobra.Command {
	var (
		request api.CreateTokenRequest
		role    string
		ttl     time.Duration
	)
	command := &cobra.Command{
		Use:     "create --user NAME",
		Short:   "Create a token, and print it alone",
		Long:    "Create a token, and print it alone. Servers keep only its hash, so it cannot be shown again.",
		Example: "  jobtracker token create --user etl --groups data,batch --ttl 30d\n  jobtracker token create --user prometheus --role viewer",
		Args:    arguments(0, 1),
	}
	flags := command.Flags()
	flags.StringVar(&request.User, "user", "", "the `NAME` that its jobs belong to, and run as where a node has that account")
	flags.StringSliceVar(&request.Groups, "groups", nil, "the user's `GROUPS`, for queues' access lists")
	flags.StringVar(&role, "role", "user", "its `ROLE`: viewer, user or admin")
	flags.Var(durationValue(&ttl), "ttl", "how long it lasts (default 90d)")
	flags.StringVar(&request.Comment, "comment", "", "`TEXT` to show in the list of tokens")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		request.User = strings.Join(append(strings.Fields(request.User), args...), " ")
		if request.User == "" {
			return usageError("name the token's user with --user\nSee '%s --help'.", command.CommandPath())
		}
		request.Role = api.Token_Role(api.Token_Role_value[strings.ToUpper(role)])
		if request.Role == 0 {
			return usageError("--role is viewer, user or admin, not %q", role)
		}
		request.Groups = strings.Fields(strings.Join(request.Groups, " "))
		if flags.Changed("ttl") {
			request.Ttl = durationpb.New(ttl)
		}
		created, err := c.CreateToken(ctx, &request)
		if err != nil {
			return err
		}
		if !a.json {
			a.notef("token %s, for %s, expires %s", created.GetToken().GetId(), request.User, moment(created.GetToken().GetExpireTime()))
		}
		return a.result(append(plain(created.GetToken()).(object), member{"token", created.GetSecret()}), "%s", created.GetSecret())
	})
}

func (a *app) printTokens(tokens []*api.Token) error {
	table := terminal.NewTable("ID", "USER", "ROLE", "GROUPS", "STATE", "EXPIRES", "COMMENT")
	for _, token := range tokens {
		state := "valid"
		if token.GetRevokeTime() != nil {
			state = "revoked"
		} else if time.Now().After(token.GetExpireTime().AsTime()) {
			state = "expired"
		}
		table.Row(token.GetId(), token.GetUser(), strings.ToLower(token.GetRole().String()), strings.Join(token.GetGroups(), ","), state, moment(token.GetExpireTime()), token.GetComment())
	}
	return a.printTable(plainList(tokens), table)
}

func (a *app) tokenListCommand() *cobra.Command {
	var request api.ListTokensRequest
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List your tokens or, as an admin, everybody's",
		Example: "  jobtracker token list\n  jobtracker token list --user etl --all",
		Args:    arguments(0, 0),
	}
	command.Flags().StringVar(&request.User, "user", "", "only those of this `USER`")
	command.Flags().BoolVar(&request.All, "all", false, "also those that have expired or are revoked")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		tokens, err := c.Tokens(ctx, &request)
		if err != nil {
			return err
		}
		return a.printTokens(tokens)
	})
}

func (a *app) tokenRevokeCommand() *cobra.Command {
	var request api.RevokeTokensRequest
	command := &cobra.Command{
		Use:   "revoke ID",
		Short: "Revoke a token at once, by its ID or by the token itself",
		Long: `Revoke a token at once, by its ID or by the token itself. Its user's jobs carry on.
A schedule of theirs pauses if no other token may submit with its groups, and resumes once a new one may.
After --user, their schedules stay paused until they are resumed or transferred.`,
		Example: "  jobtracker token revoke 3f9c2a7b41d0\n  jobtracker token revoke --user etl",
		Args:    arguments(0, 1),
	}
	command.Flags().StringVar(&request.User, "user", "", "revoke all the tokens of this `USER`")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		request.Id = auth.IDOf(strings.Join(args, ""))
		if (request.Id == "") == (request.User == "") {
			return usageError("name either a token's ID or --user\nSee '%s --help'.", command.CommandPath())
		}
		tokens, err := c.RevokeTokens(ctx, &request)
		if err != nil {
			return err
		}
		return a.printTokens(tokens)
	})
}

func (a *app) tokenSelfCommand() *cobra.Command {
	command := &cobra.Command{Use: "self", Short: "Show whose token you are using, and when it expires", Example: "  jobtracker token self", Args: arguments(0, 0)}
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		token, err := c.Caller(ctx)
		switch {
		case err != nil:
			return err
		case a.json:
			return writeJSON(a.stdout, plain(token))
		}
		return a.printTokens([]*api.Token{token})
	})
}
