package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/chandler-go/chandler/state"
)

// redisServer gives each user the keys that start with its name. A user has no comment, so its
// tag is a pattern of channels.
type redisServer struct{ client *redis.Client }

func (r redisServer) readAccount(ctx context.Context, login Login, _ state.UID) (account accountState, _ error) {
	user, err := r.client.Do(ctx, "ACL", "GETUSER", login.User).Result()
	if errors.Is(err, redis.Nil) {
		return account, nil
	}
	fields, isMap := user.(map[any]any)
	if !isMap {
		return account, cmp.Or(err, errors.New("the reply to ACL GETUSER is not a map; Redis 7 or later is required"))
	}
	flags, _ := fields["flags"].([]any)
	passwords, _ := fields["passwords"].([]any)
	channels, _ := fields["channels"].(string)
	return accountState{
		exists: true, tag: parseTag(strings.TrimPrefix(channels, "&")),
		acceptsLogin: slices.Contains(flags, "on") && slices.Equal(passwords, []any{hashPassword(login)}) && fields["keys"] == formatKeyRule(login),
	}, nil
}

func hashPassword(login Login) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(login.Password.Reveal())))
}

func formatKeyRule(login Login) string { return "~" + login.User + ":*" }

func (r redisServer) writeAccount(ctx context.Context, login Login, tag state.UID) error {
	return r.client.ACLSetUser(ctx, login.User, "reset", "on", "#"+hashPassword(login), formatKeyRule(login), "&"+tagPrefix+string(tag),
		"+@read", "+@write", "+@connection", "+@transaction", "-@dangerous", "-scan", "-randomkey").Err()
}

func (r redisServer) deleteAccount(ctx context.Context, user string) error {
	return r.client.ACLDelUser(ctx, user).Err()
}
