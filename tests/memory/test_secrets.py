import pytest
from hypothesis import given
from hypothesis import strategies as st

from benthic.text.secrets import MASK, find_secret, mask_secrets

BODY = "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8bC0dF3hJ5"  # made up, and joined to its prefixes only at run time
PREFIXES = [
    "sk-",
    "sk-proj-",
    "sk-ant-api03-",
    "ghp_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "AIza",
    "hf_",
    "sk_live_",
    "dckr_pat_",
    "lin_api_",
    "glrt-",
    "hvs.CAES",
    "AGE-SECRET-KEY-1",
]
KEYS = [prefix + BODY for prefix in PREFIXES] + ["AKIA" + BODY[:16].upper(), f"eyJ{BODY}.eyJ{BODY}.{BODY}"]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("around", ["{}", "use {} today", '"{}",', "用这个{}就行", "X=({})"])
def test_a_key_is_masked_wherever_it_stands(key, around):
    assert find_secret(around.format(key))
    assert mask_secrets(around.format(key)) == around.format(MASK)


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("postgresql://ann:{}@db.example/app", "s3cr@t"),
        ("redis://:{}@db.example", "sesame"),
        ("Authorization: Bearer {}", BODY),
        ("AWS_SECRET_ACCESS_KEY={}", f"{BODY}/+x"),
        ('{{"api_key": "{}"}}', BODY.lower()),
        ("my password is {} okay", "hunter2!"),
        ("DB_PASSWORD={}", "swordfish"),
        ("password: {}", "swordfish"),
        ('The wifi password is "{}"', "correct horse battery"),
        ("The password for the staging db is {}", "Tr0ub4dor&3"),
        ("The API key for Stripe is {}", BODY.lower()),
        ("Use the token {} for deploys", BODY),
        ("MAPS_KEY={}", BODY),
        ("login --password {}", "s3cretPass"),
        ("mysql -p{}", "S3cr3tPw9"),
        ("mysqldump -u root -p{} shop > shop.sql", "'correct horse'"),
        ('execute({{"command": "mysql -h db -p{}"}})', "sesame"),
        ("mysql -u ann \\\n  -p{}", "sesame"),
        ("CREATE USER ann IDENTIFIED BY '{}';", "sesame"),
        ("alter role ann with password '{}'", "sesame"),
        ("machine example.com\nlogin ann\npassword {}", "sesame"),
        ("<password>{}</password>", "sesame"),
        ("openssl rsa -passin pass:{} -in a.pem", "sesame"),
        ("keytool -list -storepass {}", "sesame"),
        ("ldapsearch -D ann -w {}", "sesame"),
        ("unzip -P {} a.zip", "sesame"),
        ("Cookie: theme=dark; sessionid={}", BODY),
        ("https://example.com/a?sv=1&sig={}", BODY),
        ("Das Passwort ist {}", "Xk29fjQp"),
        ("Пароль: {}", "Xk29fjQp"),
        ("La contraseña es {}", "Xk29fjQp"),
        ("mot de passe : {}", "Xk29fjQp"),
        ("비밀번호는 {} 입니다", "Xk29fjQp"),
        ("sshpass -p {} ssh db", "sesame"),
        ("docker login -u ann -p {} example.com", "sesame"),
        ("redis-cli -h db -a {} ping", "sesame"),
        ("curl -u admin:{} https://example.com", "s3cretPass"),
        ("use {}", "sk-" + "abcdefghijklmnopqrstuvwxyz"),
        ("password = '{}'", "sesame"),
        ("我的密码是{}，别忘了", "abc12345"),
        ("a\n{}\nb", f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\nab==\n-----END RSA PRIVATE KEY-----"),
        ("{} and so on", f"-----BEGIN PRIVATE KEY-----\n{BODY}\n{BODY}"),
    ],
)
def test_a_secret_is_known_by_what_surrounds_it(around, secret):
    assert mask_secrets(around.format(secret)) == around.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "The password is stored in 1Password.",
        "The API key is in OPENAI_API_KEY; export API_KEY=$MY_KEY_2",
        "api_key = os.environ['KEY_1']; password = getpass.getpass()",
        "token: <your-token-1234>, password=${DB_PASSWORD}",
        "Use sk-learn-compatible-estimators for the task-queue-1234567890abcdefghij",
        "Commit 3f786850e387550fdab836ed7e6dc881de23001b, run 123e4567-e89b-12d3-a456-426614174000",
        "See http://127.0.0.1:8000/users/@ann and git@example.com:team/repo.git",
        "The secret is base64-encoded, and the password is 12-characters at least",
        "Password: required",
        "Das Passwort ist abgelaufen. La contraseña es obligatoria. Passwort: erforderlich",
        "wget example.com/a.zip -P downloads; Invalid password 'field'; users are identified by 'email'",
        "<password>${env.DB_PASSWORD}</password>; ALTER ROLE ann PASSWORD '<yours>'",
        'mysql -u root -p shop; mysql -P3306 -p"$DB_PASSWORD"; mysql --port=3306; mkdir -pv a',
        "docker run --name mysql -p3306:3306 mysql; docker run --name mongo -p 27017:27017 mongo",
        "The password for staging is in the team vault",
        "CACHE_KEY=user_profile_v2_2024_and_later; the key AbstractSingletonProxyFactoryBean",
        "max_token: 4096. The secret is preparation.",
        "The token is ~/.config/app2/token.json",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert find_secret(text) is None
    assert mask_secrets(text) == text


@given(st.lists(st.sampled_from([*KEYS, "password: ", "token=", " ", "\n", "a", "://", ":", "@"])))
def test_masking_twice_changes_nothing(parts):
    masked = mask_secrets(" ".join(parts))
    assert mask_secrets(masked) == masked


@pytest.mark.parametrize(
    "unit", ["a", "sk-", "eyJ", "://a:", "password=", "-----BEGIN PRIVATE KEY-----", " ", "1"]
)
def test_long_repetitive_text_is_handled(unit):
    assert mask_secrets(unit * (200_000 // len(unit)) + " end").endswith(" end")
