package opd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"google.golang.org/grpc/codes"
)

const minToken, maxToken, maxTokenFile = 16, 1024, 4096

// readToken goes by the same rules as the daemon. No error quotes the file.
func readToken(address, path string) (string, error) {
	if path = cmp.Or(path, os.Getenv("OPD_TOKEN_FILE")); path == "" {
		return "", fail(codes.Unauthenticated, "%s needs a token: name its file in OPD_TOKEN_FILE, or with TokenFile", address)
	}
	token, err := loadToken(path)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	if err != nil {
		return "", invalid("the token file %s: %v", path, err)
	}
	return token, nil
}

func loadToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxTokenFile+1))
	if err != nil {
		return "", err
	}
	return parseToken(string(data))
}

func parseToken(text string) (string, error) {
	token := strings.Trim(strings.TrimPrefix(text, "\xef\xbb\xbf"), " \t\n\v\f\r")
	odd := strings.IndexFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
	switch {
	case len(text) > maxTokenFile:
		return "", fmt.Errorf("it is longer than %d bytes", maxTokenFile)
	case strings.HasPrefix(text, "\xff\xfe"), strings.HasPrefix(text, "\xfe\xff"), strings.Contains(text, "\x00"):
		return "", errors.New("it is UTF-16 or binary; save it as ASCII")
	case token == "":
		return "", errors.New("it is empty")
	case strings.ContainsAny(token, "\r\n"):
		return "", errors.New("it has more than one line")
	case odd >= 0:
		return "", fmt.Errorf("character %d of the token is a space, or not printable ASCII", odd+1)
	case len(token) < minToken || len(token) > maxToken:
		return "", fmt.Errorf("the token must have %d to %d characters, not %d", minToken, maxToken, len(token))
	}
	return token, nil
}
