# yaml-language-server: $schema=../.trueup/app.schema.json
# The app `hello`. Its manifests are in apps/hello/, and every key here is optional.
namespace: hello
vars:
  greeting: Hello
