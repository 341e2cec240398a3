//! The expected replies are those of Redis.

use proptest::prelude::*;

use crate::engine::scripting::tests::check_lua;
use crate::testing::Fixture;

#[test]
fn json_is_encoded_as_cjson_does() {
    check_lua(
        &mut Fixture::new(),
        r#"return cjson.encode{1.5, 1e15, 2^62, 0.00001234, {}, cjson.null} => "[1.5,1e+15,4.6116860184274e+18,1.234e-05,{},null]"
        return cjson.encode{[1.5] = '/\n\1'} == [[{"1.5":"\/\n\u0001"}]] => 1
        return cjson.encode{[1] = 1, [3] = true} => "[1,null,true]"
        return cjson.encode{[50] = 1} .. '' => -ERR user_script:1: Cannot serialise table: excessively sparse array
        return cjson.encode(0/0) => -ERR user_script:1: Cannot serialise number: must not be NaN or Inf
        local own = cjson.new() own.encode_number_precision(3) return {own.encode(1234), cjson.encode(1234)} => ["1.23e+03", "1234"]"#,
    );
}

#[test]
fn json_is_decoded_as_cjson_does() {
    check_lua(
        &mut Fixture::new(),
        r#"return cjson.decode(' [01, +1, 0x1F, 1.e2, true, [], null] ') => [1, 1, 31, 100, 1, [], nil]
        return cjson.decode([[{"a": "\ud83d\ude00\/\t"}]]).a => "\xf0\x9f\x98\x80/\t"
        return cjson.decode('{"a":1,}') => -ERR user_script:1: Expected object key string but found T_OBJ_END at character 8
        return cjson.decode([["a\ud800"]]) => -ERR user_script:1: Expected value but found invalid unicode escape code at character 3
        return cjson.decode('[1e]') => -ERR user_script:1: Expected comma or array end but found invalid token at character 3
        return struct.pack('>d', cjson.decode('nan(1)')) => "\x7f\xf8\x00\x00\x00\x00\x00\x01"
        return tostring(cjson.decode('0x1.b86b78ffe710088f80p+42')) => "7566354808732.3"
        return cjson.decode('[+]') => -ERR user_script:1: Expected value but found invalid number at character 2"#,
    );
}

#[test]
fn message_pack_uses_the_narrowest_form() {
    check_lua(
        &mut Fixture::new(),
        r#"return cmsgpack.pack(-33, 200, -129, 1.5, {}, {[2] = true}) => "\xd0\xdf\xcc\xc8\xd1\xff\x7f\xca?\xc0\x00\x00\x90\x81\x02\xc3"
        return {cmsgpack.unpack(cmsgpack.pack(2^40, -2^40, {'a', {}}))} => [1099511627776, -1099511627776, ["a", []]]
        return {cmsgpack.unpack_limit('\1\2\3', 2)} => [2, 1, 2]
        cmsgpack.unpack_limit('\1\2', 2^63) => -ERR user_script:1: Invalid request to unpack with offset of 0 and limit of 2.
        cmsgpack.unpack_limit('\1\2', 1, 2^32 + 1) => -ERR user_script:1: Start offset 1 greater than input length 2.
        return select('#', cmsgpack.unpack(('\1'):rep(7999))) => 7999
        cmsgpack.unpack(('\1'):rep(8000)) => -ERR user_script:1: stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)
        cmsgpack.unpack('\221\255\255\255\255') => -ERR user_script:1: Missing bytes in input."#,
    );
}

#[test]
fn structs_have_the_layout_of_c() {
    check_lua(
        &mut Fixture::new(),
        r#"return struct.pack('>h<!4bic0s', -2, 1, 2, 'ab', 'c') => "\xff\xfe\x01\x00\x02\x00\x00\x00abc\x00"
        return {struct.unpack('dLc0', struct.pack('dLc0', 7, 2, 'ab'))} => [7, "ab", 19]
        return {struct.size('!bdi'), struct.size('!i3h')} => [20, 8]
        return struct.pack('>HHL', 2^64 + 2^12, 1/0, -2^64) => "\x00\x00\x00\x00\x80\x00\x00\x00\x00\x00\x00\x00"
        return {struct.unpack('i9', '\1\2\0\0\0\0\0\0\0')} => [-127, 10]
        return struct.size('bz7h') => 3
        struct.pack('dz') => -ERR user_script:1: bad argument #2 to 'pack' (number expected, got nil)
        struct.unpack('i', 'a') => -ERR user_script:1: bad argument #2 to 'unpack' (data string too short)"#,
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_input_upsets_a_decoder_or_the_compiler(
        inputs in prop::collection::vec((r#"[\[\]{}":,\\u0-9a-fx.+\-= \n]{0,16}"#, any::<[u8; 12]>(), "[bBhLi0-9cdfsx!<>]{0,6}"), 50),
    ) {
        let mut fixture = Fixture::new();
        for (text, bytes, format) in &inputs {
            let code = b"pcall(cjson.decode, ARGV[1]) loadstring(ARGV[1]) pcall(cmsgpack.unpack, ARGV[2])
                pcall(struct.unpack, ARGV[3], ARGV[2]) pcall(struct.pack, ARGV[3], 1, 2, 3) return 1";
            let reply = fixture.call(&[&b"EVAL"[..], code, b"0", text.as_bytes(), bytes, format.as_bytes()]);
            prop_assert_eq!(reply.to_string(), "1");
        }
    }
}
