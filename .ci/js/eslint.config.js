import js from "@eslint/js";

// The type checker knows the browser's names, and refuses undefined ones.
export default [js.configs.recommended, { languageOptions: { sourceType: "script" }, rules: { "no-undef": "off" } }];
